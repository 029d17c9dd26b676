package model

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"spindle/internal/httpclient"
	"spindle/sdk/protocol"
	"spindle/sdk/secrets"
	"spindle/sdk/services"
)

// HTTPClient returns the client for requests that contain a provider's credential. It follows
// only same-origin redirects, since net/http forwards credentials in headers other than Authorization.
var HTTPClient = sync.OnceValue(func() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = transport.MaxIdleConns // each running turn uses one connection
	transport.DisableCompression = true                    // a compressor buffers deltas
	transport.ReadBufferSize = 16 << 10
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second} // detects connections lost during a system suspend
	return &http.Client{Transport: transport, CheckRedirect: httpclient.FollowSameOrigin(5)}
})

// BuildURL returns the provider's base URL joined with path, with the provider's query parameters.
func BuildURL(provider services.Provider, path string) (*url.URL, error) {
	endpoint, err := url.Parse(provider.BaseURL)
	if err != nil || endpoint.Host == "" {
		return nil, errors.New("the base URL of model provider `" + provider.ID + "` is not a valid URL")
	}
	endpoint = endpoint.JoinPath(path)
	query := endpoint.Query()
	for name, value := range provider.Query {
		query.Set(name, value)
	}
	endpoint.RawQuery = query.Encode()
	return endpoint, nil
}

// FormatPublicURL formats endpoint without its user information, query and fragment, which may contain credentials.
func FormatPublicURL(endpoint *url.URL) string {
	return (&url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host, Path: endpoint.Path}).String()
}

// RedactCredentials removes every value that may be a credential of provider from
// an error text. Servers and proxies often echo request headers and URLs in errors.
func RedactCredentials(provider services.Provider, text string) string {
	values := secrets.Values(protocol.MustMarshal(provider))
	for name, value := range provider.Headers {
		if secrets.IsName(name) {
			values = append(values, value[strings.LastIndexByte(value, ' ')+1:]) // without a scheme such as "Bearer"
		}
	}
	for _, value := range provider.Query {
		values = append(values, value, url.QueryEscape(value))
	}
	return secrets.Redactor(values).Replace(text)
}
