package jsonscan_test

import (
	"bytes"
	"encoding/json/jsontext"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spindle/internal/jsonscan"
)

var lenient = []jsontext.Options{jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)}

var samples = []string{
	`{}`, ` [ ] `, `{"a":1,"a":[true,false,null],"\u00e9\n":{"b":-0.5e+10}}`, "[0,\t-1,\r\n10.25E-3 ,\"\"]",
	`{"text":"a line that is longer than a word, \"quoted\", with \\ and \/ and \ud83d alone","more":"é€😀` + "\xff\x7f" + `"}`,
	`["` + strings.Repeat("A", 4100) + `","` + strings.Repeat("A", 2050) + `"]`,
}

func assertAgreesWithJSONText(t *testing.T, data []byte) {
	t.Helper()
	var actual, expected []string
	valid := jsonscan.Walk(data, func(name, value []byte) bool {
		if name != nil {
			actual = append(actual, string(name))
		}
		actual = append(actual, string(value))
		return true
	})
	kind := jsontext.Value(data).Kind()
	if valid != (jsontext.Value(data).IsValid(lenient...) && (kind == '{' || kind == '[')) {
		t.Fatalf("Walk(%.200q) = %v, which differs from jsontext", data, valid)
	}
	if !valid {
		return
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(data), lenient...)
	_, _ = decoder.ReadToken() // data is valid JSON
	for decoder.PeekKind() != kind+2 {
		value, _ := decoder.ReadValue()
		expected = append(expected, string(value))
	}
	if !slices.Equal(actual, expected) {
		t.Fatalf("%.200q is split into %q, expected %q", data, actual, expected)
	}
}

func TestWalk_MutatedSamples(t *testing.T) {
	const significantBytes = "{}[]\",:\\ \n\x00\x1f\x20\x21\x5b\x5d\xa2\xdc0129.eE+-utfnaFG"
	random := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		data := []byte(samples[random.IntN(len(samples))])
		for range random.IntN(3) {
			i := random.IntN(len(data) + 1)
			inserted := []byte{significantBytes[random.IntN(len(significantBytes))]}[:random.IntN(2)]
			data = slices.Replace(data, i, min(i+random.IntN(2), len(data)), inserted...)
		}
		assertAgreesWithJSONText(t, data)
	}
}

func TestWalk_DepthLimit(t *testing.T) {
	for _, depth := range []int{10_000, 10_001} {
		assertAgreesWithJSONText(t, []byte(strings.Repeat("[", depth)+strings.Repeat("]", depth)))
	}
}

func FuzzWalk(f *testing.F) {
	for _, sample := range samples {
		f.Add([]byte(sample))
	}
	f.Fuzz(assertAgreesWithJSONText)
}
