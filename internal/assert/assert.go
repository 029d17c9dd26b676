// Package assert has the assertions that every test of this module shares.
package assert

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Equal reports a test error, with a diff, unless actual equals expected.
func Equal[T any](t testing.TB, label string, actual, expected T, options ...cmp.Option) {
	t.Helper()
	diff := cmp.Diff(expected, actual, options...)
	if diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", label, diff)
	}
}

// Contains reports a test error for each substring that text does not contain.
func Contains[T ~string | ~[]byte](t testing.TB, text T, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(string(text), substring) {
			t.Errorf("expected %q in:\n%.4000s", substring, text)
		}
	}
}

// NotContains reports a test error for each substring that text contains.
func NotContains[T ~string | ~[]byte](t testing.TB, text T, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if strings.Contains(string(text), substring) {
			t.Errorf("unexpected %q in:\n%.4000s", substring, text)
		}
	}
}

// NoError stops the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
