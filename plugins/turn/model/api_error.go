package model

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// apiError is the error object of a provider's response body or event.
type apiError struct {
	code, errorType, message string
	param                    string      // the path of the rejected request member
	status                   int         // the HTTP status, or the one that an event reports, or 0
	headers                  http.Header // those of the response, or of a WebSocket error event
	body                     string
}

// parseAPIError accepts an error object, an object with an "error" member, an array of one of those, or plain text.
func parseAPIError(body []byte) apiError {
	envelope := protocol.Raw(bytes.TrimSpace(body))
	var elements []protocol.Raw
	isArray := envelope.Kind() == '[' && protocol.Unmarshal(envelope, &elements) == nil
	if isArray && len(elements) > 0 { // Gemini wraps its error in an array
		envelope = elements[0]
	}
	object := protocol.Member(envelope, "error")
	if object.Kind() != '{' {
		object = envelope
	}
	apiErr := apiError{
		code: GetStringMember(object, "code"), errorType: GetStringMember(object, "type"), param: GetStringMember(object, "param"),
		message: cmp.Or(GetStringMember(object, "message"), GetStringMember(envelope, "error"), string(envelope)),
		status:  cmp.Or(parseStatus(protocol.Member(envelope, "status")), parseStatus(protocol.Member(object, "code"))),
		headers: http.Header{}, body: string(body),
	}
	upstreamBody := GetStringMember(protocol.Member(object, "metadata"), "raw") // OpenRouter's own message is generic
	if upstreamBody != "" {
		upstream := parseAPIError([]byte(upstreamBody))
		apiErr.message += ": " + upstream.message
		apiErr.code, apiErr.errorType = cmp.Or(apiErr.code, upstream.code), cmp.Or(apiErr.errorType, upstream.errorType)
		apiErr.param = cmp.Or(apiErr.param, upstream.param)
	}
	_ = protocol.Members(protocol.Member(object, "headers"), func(name []byte, value protocol.Raw) bool { // fails if there are none
		apiErr.headers.Set(string(name), protocol.Text(value))
		return true
	})
	return apiErr
}

// parseStatus returns the HTTP error status that value holds as a number or a string, or 0.
func parseStatus(value protocol.Raw) int {
	status, err := strconv.Atoi(strings.Trim(string(value), `"`))
	if err != nil || status < 400 || status > 599 {
		return 0
	}
	return status
}

// statusOverloaded is Anthropic's status for an overload.
const statusOverloaded = 529

// classifyError returns the protocol's name for the error, or "" if it has none.
func (e apiError) classifyError() protocol.CodexErrorInfoName {
	for _, name := range [...]string{e.code, e.errorType} {
		switch name {
		case "context_length_exceeded", "exceed_context_size_error", "request_too_large":
			return protocol.CodexErrorInfoContextWindowExceeded
		case "insufficient_quota", "usage_limit_reached", "usage_not_included", "billing_error":
			return protocol.CodexErrorInfoUsageLimitExceeded
		case "rate_limit_exceeded", "rate_limit_error":
			return protocol.CodexErrorInfoRateLimitExceeded
		case "server_is_overloaded", "slow_down", "overloaded_error":
			return protocol.CodexErrorInfoServerOverloaded
		case "model_not_found":
			return protocol.CodexErrorInfoModelNotFound
		case "cyber_policy":
			return protocol.CodexErrorInfoCyberPolicy
		case "bio_policy":
			return protocol.CodexErrorInfoBioPolicy
		case "misalignment_policy_violation":
			return protocol.CodexErrorInfoMisalignmentPolicyViolation
		}
	}
	switch {
	case e.status == http.StatusPaymentRequired, strings.Contains(e.message, "credit balance is too low"):
		return protocol.CodexErrorInfoUsageLimitExceeded
	case e.errorType == "not_found_error" && strings.Contains(e.message, "model"):
		return protocol.CodexErrorInfoModelNotFound
	case e.status == http.StatusRequestEntityTooLarge: // a proxy's size limit, which every later request would exceed too
		return protocol.CodexErrorInfoContextWindowExceeded
	case e.status == statusOverloaded:
		return protocol.CodexErrorInfoServerOverloaded
	}
	return ""
}

// isImageError reports whether the code is one of the image errors of ResponseError in OpenAI's SDK.
func (e apiError) isImageError() bool { return slices.Contains(strings.Split(e.code, "_"), "image") }

// codeMalformedCall is Groq's code for a malformed tool call of the model. Its type is
// invalid_request_error, but the next sample may be well-formed.
const codeMalformedCall = "tool_use_failed"

// isInvalidRequest reports whether the error blames the request, so that sending it again cannot succeed.
func (e apiError) isInvalidRequest() bool {
	if e.status != 0 || e.code == codeMalformedCall {
		return !e.isTransient()
	}
	return e.isImageError() || e.errorType == "invalid_request_error" || e.code == "invalid_prompt" || e.code == "data_residency_mismatch"
}

// isTransient applies the rule of shouldRetry in the SDKs of OpenAI and Anthropic to an error that has a status.
func (e apiError) isTransient() bool {
	directive := e.headers.Get("X-Should-Retry")
	if directive == "true" || directive == "false" {
		return directive == "true"
	}
	switch e.status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	}
	return e.status >= http.StatusInternalServerError || e.code == codeMalformedCall
}

// ParseErrorEvent converts the data of an error event to a failure.
func ParseErrorEvent(data []byte) *Failure {
	apiErr := parseAPIError(data)
	info := apiErr.classifyError()
	if info == "" && apiErr.status == http.StatusTooManyRequests {
		info = protocol.CodexErrorInfoRateLimitExceeded
	}
	failure := &Failure{Message: apiErr.message, Info: cmp.Or(info, protocol.CodexErrorInfoOther)}
	switch {
	case info == protocol.CodexErrorInfoRateLimitExceeded, apiErr.errorType == "overloaded_error": // Anthropic's overloads are transient
		failure.RetryStream = true
	case info == protocol.CodexErrorInfoServerOverloaded:
		failure.RetryStream = apiErr.isTransient()
	case info == "" && !apiErr.isInvalidRequest():
		failure = NewDisconnectFailure(apiErr.message)
	}
	failure.HTTPStatus, failure.cause = apiErr.status, &apiErr
	if failure.RetryStream {
		failure.RetryAfter = apiErr.getRetryDelay()
	}
	return failure
}

// parseErrorResponse converts a response whose status is not 200 to a failure. publicURL must contain no credential.
func parseErrorResponse(response *http.Response, body []byte, publicURL string) *Failure {
	apiErr, status := parseAPIError(body), response.StatusCode
	apiErr.status, apiErr.headers = status, response.Header
	failure := &Failure{
		Message:    fmt.Sprintf("unexpected status %s: %s, url: %s", response.Status, cmp.Or(apiErr.message, "Unknown error"), publicURL),
		Info:       newConnectionFailedInfo(new(int64(status))),
		HTTPStatus: status, RetryStream: apiErr.isTransient(), cause: &apiErr,
	}
	info := apiErr.classifyError()
	switch {
	case info != "" && status == http.StatusRequestEntityTooLarge: // Groq uses this status for its limit of tokens per minute
		failure.Info = info
	case info != "" && info != protocol.CodexErrorInfoRateLimitExceeded:
		failure.Message, failure.Info = cmp.Or(apiErr.message, failure.Message), info
		failure.RetryStream = failure.RetryStream && info == protocol.CodexErrorInfoServerOverloaded
	case status == http.StatusBadRequest:
		failure.Message, failure.Info = cmp.Or(string(body), failure.Message), protocol.CodexErrorInfoOther
	case status == http.StatusTooManyRequests:
		failure.Message = strings.TrimSuffix("exceeded retry limit, last status: "+response.Status+": "+apiErr.message, ": ")
		failure.Info = &protocol.CodexErrorInfoResponseTooManyFailedAttempts{
			ResponseTooManyFailedAttempts: protocol.CodexErrorInfoResponseTooManyFailedAttemptsValue{HTTPStatusCode: new(int64(status))},
		}
	case status == http.StatusInternalServerError:
		failure.Info = protocol.CodexErrorInfoInternalServerError
	}
	if failure.RetryStream {
		failure.RetryRequest, failure.RetryAfter = status >= http.StatusInternalServerError, apiErr.getRetryDelay()
	}
	return failure
}
