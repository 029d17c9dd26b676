package oauthflow

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"spindle/internal/assert"
)

func assertPage(t *testing.T, address string, status int, text string) {
	t.Helper()
	response, err := http.Get(address)
	assert.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	assert.NoError(t, err)
	assert.Equal(t, "status of "+address, response.StatusCode, status)
	assert.Equal(t, "content type", response.Header.Get("Content-Type"), "text/plain; charset=utf-8")
	assert.Contains(t, page, text)
}

func TestWait_RequiresMatchingState(t *testing.T) {
	cases := map[string]string{"code=good": "", "code=bad": "invalid code", "error=<b>denied": "<b>denied", "": "no authorization code"}
	for query, expectedError := range cases {
		listener, err := Listen(0, "/back")
		assert.NoError(t, err)
		waitErr := make(chan error)
		go func() {
			_, err := listener.Wait(t.Context(), "s", func(r Redirect) error {
				if r.Code != "good" {
					return errors.New("invalid code")
				}
				return nil
			})
			waitErr <- err
		}()
		assertPage(t, listener.URL()+"?state=other&code=good", http.StatusBadRequest, "another sign-in")
		assertPage(t, listener.URL()+"x?state=s&code=good", http.StatusNotFound, "")
		status := http.StatusBadRequest
		if expectedError == "" {
			status = http.StatusOK
		}
		assertPage(t, listener.URL()+"?state=s&"+query, status, expectedError)
		err = <-waitErr
		if (err == nil) != (expectedError == "") {
			t.Errorf("%s: %v", query, err)
		}
	}
}

func TestWait_Cancelled(t *testing.T) {
	listener, err := Listen(0, "/back")
	assert.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := listener.Wait(ctx, "s", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("Wait returned %v, expected context.Canceled", err)
	}
}
