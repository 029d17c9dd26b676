package account

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	listingTimeout  = 2 * time.Second
	maxListingBytes = 16 << 20
	maxListingPages = 50

	// listingMaxAge is how long turns reuse a listing, or the failure to get one.
	listingMaxAge = 10 * time.Minute
)

// listedLimits has the members in which providers' model lists give limits and prices.
type listedLimits struct {
	Owner            string `json:"owned_by"`
	ContextLength    int64  `json:"context_length"`     // OpenRouter, Together
	MaxModelLength   int64  `json:"max_model_len"`      // vLLM
	MaxContextLength int64  `json:"max_context_length"` // Mistral
	MaxInputTokens   int64  `json:"max_input_tokens"`   // Anthropic
	MaxTokens        int64  `json:"max_tokens"`         // Anthropic
	Meta             struct {
		ContextLength int64 `json:"n_ctx"` // llama-server
	} `json:"meta"`

	// Providers use these names for values of different types.
	Capabilities protocol.Raw `json:"capabilities"`
	Pricing      protocol.Raw `json:"pricing"`
}

func (l listedLimits) getContextWindow() int64 {
	return cmp.Or(l.Meta.ContextLength, l.MaxModelLength, l.MaxInputTokens, l.ContextLength, l.MaxContextLength)
}

// getEfforts returns the reasoning efforts that Anthropic's `capabilities` member marks as supported.
func (l listedLimits) getEfforts() []string {
	return slices.DeleteFunc([]string{"low", "medium", "high", "xhigh", "max"}, func(effort string) bool {
		return protocol.Member(protocol.Member(protocol.Member(l.Capabilities, "effort"), effort), "supported").Kind() != 't'
	})
}

// getPrice reads OpenRouter's prices, which are decimal strings of dollars for one token. It returns nil if a price is
// missing or negative; OpenRouter lists a negative price for a model that routes to other models.
func (l listedLimits) getPrice() *services.Price {
	getRate := func(name string) (float64, bool) {
		rate, err := strconv.ParseFloat(protocol.Text(protocol.Member(l.Pricing, name)), 64)
		return rate * 1e6, err == nil && rate >= 0
	}
	input, hasInput := getRate("prompt")
	output, hasOutput := getRate("completion")
	if !hasInput || !hasOutput {
		return nil
	}
	cachedInput, _ := getRate("input_cache_read")
	cacheWrite, _ := getRate("input_cache_write")
	return &services.Price{Input: input, Output: output, CachedInput: cmp.Or(cachedInput, input), CacheWrite: cmp.Or(cacheWrite, input)}
}

type cachedListing struct {
	entries   []catalogEntry
	fetchedAt time.Time
}

// getCachedListing returns the provider's models for a turn. It returns none if the provider does not list them.
func (svc *service) getCachedListing(ctx context.Context, endpoint services.Provider, isChatGPT bool) []catalogEntry {
	value, _ := svc.listings.Load(endpoint.BaseURL)
	if cached, found := value.(cachedListing); found && time.Since(cached.fetchedAt) < listingMaxAge {
		return cached.entries
	}
	value, _, _ = svc.listingFetches.Do(endpoint.BaseURL, func() (any, error) {
		entries, err := fetchListing(context.WithoutCancel(ctx), endpoint, isChatGPT) // other turns share the result
		// Nothing is cached if the server was not running, was still loading its model, or rejected an expired credential.
		statusErr, hasResponse := errors.AsType[statusError](err)
		if err == nil || hasResponse && !statusErr.isProviderFailure() || errors.Is(err, context.DeadlineExceeded) {
			svc.listings.Store(endpoint.BaseURL, cachedListing{entries, time.Now()})
		}
		return entries, nil
	})
	return value.([]catalogEntry)
}

func fetchListing(ctx context.Context, endpoint services.Provider, isChatGPT bool) (entries []catalogEntry, _ error) {
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	query := url.Values{}
	if isChatGPT {
		query.Set("client_version", protocol.Version)
	}
	for range maxListingPages {
		var page catalog
		err := fetchJSON(ctx, endpoint, endpoint.BaseURL+"/models", query, nil, &page)
		entries = append(entries, page.getEntries()...)
		if err != nil || !page.HasMore || page.LastID == "" {
			return entries, err
		}
		query.Set("after_id", page.LastID)
	}
	return entries, nil
}

// statusError is a response that is not a JSON document with status 200.
type statusError struct{ status int }

func (e statusError) Error() string {
	if e.status == http.StatusOK {
		return "the response is not the expected JSON"
	}
	return fmt.Sprintf("status %d", e.status)
}

// isProviderFailure is false for a status that may mean only that the provider has no such listing.
func (e statusError) isProviderFailure() bool {
	return e.status == http.StatusUnauthorized || e.status >= http.StatusInternalServerError
}

// fetchJSON sends a request with the endpoint's headers and query to address, and decodes the response into result.
// With a body the method is POST.
func fetchJSON(ctx context.Context, endpoint services.Provider, address string, query url.Values, body []byte, result any) error {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("base_url is not a valid address")
	}
	for name, value := range endpoint.Query {
		query.Set(name, value)
	}
	request.URL.RawQuery = query.Encode()
	for name, value := range endpoint.Headers {
		request.Header.Set(name, value)
	}
	if password, hasPassword := request.URL.User.Password(); hasPassword && request.Header.Get("Authorization") == "" {
		request.SetBasicAuth(request.URL.User.Username(), password)
	}
	// Unlike a Client, a transport follows no redirect, which could leak the key, and omits the URL's query from errors.
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxListingBytes))
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return statusError{response.StatusCode}
	}
	if err := protocol.Unmarshal(data, result); err != nil {
		return statusError{response.StatusCode}
	}
	return nil
}

// getServerRoot returns the address below which a local server has its own API, beside the OpenAI-compatible one.
func getServerRoot(endpoint services.Provider) string {
	return strings.TrimSuffix(endpoint.BaseURL, "/v1")
}
