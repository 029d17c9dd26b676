package httpclient

import (
	"fmt"
	"net/http"
)

// RedirectPolicy is a value for [http.Client].CheckRedirect. The default policy is unsafe: it sends
// the body, and credentials in custom headers, to any origin that the server names.
type RedirectPolicy = func(next *http.Request, via []*http.Request) error

// FollowNoRedirects is the [RedirectPolicy] that returns every redirect as the response.
func FollowNoRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// FollowSameOrigin returns a policy that follows up to maxRedirects redirects within the origin
// of the first request. It returns any other redirect as the response.
func FollowSameOrigin(maxRedirects int) RedirectPolicy {
	check := RequireSameOrigin(maxRedirects)
	return func(next *http.Request, via []*http.Request) error {
		if check(next, via) != nil {
			return http.ErrUseLastResponse
		}
		return nil
	}
}

// RequireSameOrigin is like [FollowSameOrigin], but any other redirect fails the request.
func RequireSameOrigin(maxRedirects int) RedirectPolicy {
	return func(next *http.Request, via []*http.Request) error {
		first := via[0].URL
		if next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
			return fmt.Errorf("the server redirects to another origin, %s://%s", next.URL.Scheme, next.URL.Host)
		}
		if len(via) > maxRedirects {
			return fmt.Errorf("the server redirects more than %d times", maxRedirects)
		}
		return nil
	}
}
