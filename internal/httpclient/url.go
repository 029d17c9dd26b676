package httpclient

import "net/url"

// ParseURL returns nil unless text is an http or https address.
func ParseURL(text string) *url.URL {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil
	}
	return address
}
