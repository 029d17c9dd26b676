package oauth

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"spindle/sdk/protocol"
)

const (
	issuerTimeout    = 20 * time.Second
	maxMetadataBytes = 1 << 20
)

// issuer is the HTTP transport to an authorization server. It complements the SDK's flow,
// which neither exposes the discovered issuer nor accepts a resource parameter.
type issuer struct {
	server    string // the MCP server's URL
	resource  string // added to every token request
	name      string // the "issuer" member of the last metadata response
	transport http.RoundTripper
}

func newIssuer(ctx context.Context, server, resource string) *issuer {
	return &issuer{server: server, resource: resource, transport: newOAuthTransport(ctx, server)}
}

func (i *issuer) newClient() *http.Client {
	return &http.Client{Transport: i, Timeout: issuerTimeout}
}

func (i *issuer) RoundTrip(request *http.Request) (_ *http.Response, err error) {
	if request.Header.Get("Content-Type") == "application/x-www-form-urlencoded" {
		request, err = i.completeTokenRequest(request)
		if err != nil {
			return nil, err
		}
	}
	response, err := i.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if request.Method != http.MethodGet {
		response.Header.Del("Location") // following a redirect would forward the authorization code or refresh token
		return response, nil
	}
	defer response.Body.Close()
	metadata, err := io.ReadAll(io.LimitReader(response.Body, maxMetadataBytes))
	if err != nil {
		return nil, err
	}
	if name := protocol.Text(protocol.Member(metadata, "issuer")); name != "" {
		i.name = name
		metadata, err = i.rewriteLegacyMetadata(request.URL, metadata)
		if err != nil {
			return nil, err
		}
	}
	response.Body = io.NopCloser(bytes.NewReader(metadata))
	return response, nil
}

// rewriteLegacyMetadata supports MCP 2025-03-26, in which the server's origin serves the metadata of an issuer
// whose URL has a path. The SDK would reject that as an issuer mismatch, so the issuer is replaced by the origin.
func (i *issuer) rewriteLegacyMetadata(metadataURL *url.URL, metadata []byte) ([]byte, error) {
	origin := metadataURL.Scheme + "://" + metadataURL.Host
	if metadataURL.Path != "/.well-known/oauth-authorization-server" || !strings.HasPrefix(i.server, origin+"/") ||
		!strings.HasPrefix(i.name, origin+"/") {
		return metadata, nil
	}
	var members map[string]protocol.Raw
	err := protocol.Unmarshal(metadata, &members)
	if err != nil || i.name == origin+"/" {
		return metadata, err
	}
	members["issuer"], err = protocol.Marshal(origin)
	if err != nil {
		return nil, err
	}
	return protocol.Marshal(members)
}

// completeTokenRequest returns a copy of a token request with the resource parameter.
func (i *issuer) completeTokenRequest(original *http.Request) (*http.Request, error) {
	request := original.Clone(original.Context())
	defer original.Body.Close()
	if err := request.ParseForm(); err != nil {
		return nil, err
	}
	form := request.PostForm
	form.Set("resource", i.resource)
	// The oauth2 package first tries Basic authentication even without a client secret, which can consume the code.
	if escapedID, secret, hasBasicAuth := request.BasicAuth(); hasBasicAuth && secret == "" {
		clientID, err := url.QueryUnescape(escapedID)
		if err != nil {
			return nil, err
		}
		form.Set("client_id", clientID)
		request.Header.Del("Authorization")
	}
	body := form.Encode()
	request.Body, request.ContentLength, request.GetBody = io.NopCloser(strings.NewReader(body)), int64(len(body)), nil
	return request, nil
}
