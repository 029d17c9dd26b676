package settings

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"spindle/internal/fileio"
)

// Tracing is the tracing key of config.yaml.
type Tracing struct {
	Endpoint    string `mapstructure:"endpoint"`
	HeadersFile string `mapstructure:"headers_file"`
}

// ParseEndpoint returns the URL to which spans are posted. Its error omits the endpoint, which may contain a
// password.
func (t Tracing) ParseEndpoint() (*url.URL, error) {
	endpoint, err := url.Parse(t.Endpoint)
	switch {
	case err != nil, endpoint.Scheme != "http" && endpoint.Scheme != "https", endpoint.Hostname() == "":
		return nil, errors.New("must be an http:// or https:// URL")
	case endpoint.User != nil, endpoint.RawQuery != "":
		return nil, errors.New("must have no user or query; put credentials in headers_file")
	case endpoint.Path == "", endpoint.Path == "/":
		endpoint.Path = "/v1/traces"
	}
	return endpoint, nil
}

// ReadHeaders returns the HTTP headers in HeadersFile.
func (t Tracing) ReadHeaders() (http.Header, error) {
	headers := http.Header{}
	if t.HeadersFile == "" {
		return headers, nil
	}
	text, err := fileio.ReadText(t.HeadersFile)
	if err != nil {
		return nil, fmt.Errorf("tracing.headers_file: %w", err)
	}
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("%s:%d: expected a header, as in `Name: value`", t.HeadersFile, i+1)
		}
		headers.Add(name, strings.TrimSpace(value))
	}
	return headers, nil
}
