package httpclient_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"spindle/internal/assert"
	"spindle/internal/httpclient"
)

func TestRedirectPolicy_Outcomes(t *testing.T) {
	otherOrigin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a request reached the other origin")
	}))
	defer otherOrigin.Close()
	locations := map[string]string{"/three": "/two", "/two": "/one", "/one": "/target", "/other": otherOrigin.URL}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if location, found := locations[r.URL.Path]; found {
			http.Redirect(w, r, location, http.StatusFound)
		}
	}))
	defer server.Close()

	for _, test := range []struct {
		policy         httpclient.RedirectPolicy
		path, expected string
	}{
		{httpclient.FollowNoRedirects, "/one", "302 Found"},
		{httpclient.FollowSameOrigin(2), "/two", "200 OK"},
		{httpclient.FollowSameOrigin(2), "/three", "302 Found"},
		{httpclient.FollowSameOrigin(2), "/other", "302 Found"},
		{httpclient.RequireSameOrigin(2), "/two", "200 OK"},
		{httpclient.RequireSameOrigin(2), "/three", "more than 2 times"},
		{httpclient.RequireSameOrigin(2), "/other", "another origin, " + otherOrigin.URL},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+test.path, nil)
		assert.NoError(t, err)
		response, err := (&http.Client{CheckRedirect: test.policy}).Do(request)
		if err != nil {
			assert.Contains(t, err.Error(), test.expected)
			continue
		}
		assert.NoError(t, response.Body.Close())
		assert.Equal(t, test.path, response.Status, test.expected)
	}
}
