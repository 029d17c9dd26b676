package protocol

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
)

// JSON-RPC error codes.
const (
	CodeOverloaded     = -32001
	CodeInvalidRequest = -32600
	CodeMethodNotFound = -32601
	CodeInvalidParams  = -32602
	CodeInternal       = -32603
)

// Error kinds of the host and the SDK. Plugins define additional kinds.
const (
	KindCancelled          = "cancelled"
	KindDraining           = "draining"
	KindExperimental       = "experimentalApiRequired"
	KindInternal           = "internal"
	KindInvalidMessage     = "invalidMessage"
	KindInvalidParams      = "invalidParams"
	KindNoClient           = "noClient"
	KindNotInitialized     = "notInitialized"
	KindAlreadyInitialized = "alreadyInitialized"
	KindNotSupported       = "notSupported"
	KindOverloaded         = "overloaded"
	KindPluginDied         = "pluginDied"        // the plugin exited during the request and is being restarted
	KindPluginNotLoaded    = "pluginNotLoaded"   // config.yaml does not load the plugin
	KindPluginUnavailable  = "pluginUnavailable" // the plugin cannot start
	KindRefused            = "refused"
	KindUnknownMethod      = "unknownMethod"
)

// Error is a JSON-RPC error. Data is an object whose "kind" member is a stable name for the cause, unless the
// error is forwarded from another system.
type Error struct {
	Code    int64  `json:"code" check:"required"`
	Message string `json:"message" check:"required"`
	Data    Raw    `json:"data,omitzero"`
}

func (e *Error) Error() string { return e.Message }

// Kind returns the stable name of the cause.
func (e *Error) Kind() string { return Text(Member(e.Data, "kind")) }

// With returns a copy of e whose Data has the member name set to value.
func (e *Error) With(name string, value any) *Error {
	members := map[string]any{name: value}
	_ = Members(e.Data, func(key []byte, value Raw) bool { // Data that is not an object is replaced
		if string(key) != name {
			members[string(key)] = value
		}
		return true
	})
	data, err := Marshal(members)
	if err != nil {
		return Internal(KindInternal, "%s (its data cannot be encoded: %v)", e.Message, err)
	}
	return &Error{Code: e.Code, Message: e.Message, Data: data}
}

// NewError returns an error with the given code, kind and formatted message.
func NewError(code int64, kind, format string, args ...any) *Error {
	data, _ := jsontext.AppendQuote(Raw(`{"kind":`), kind) // invalid UTF-8 is replaced
	return &Error{Code: code, Message: fmt.Sprintf(format, args...), Data: append(data, '}')}
}

// InvalidRequest returns a [CodeInvalidRequest] error, the default for a caller's mistake.
func InvalidRequest(kind, format string, args ...any) *Error {
	return NewError(CodeInvalidRequest, kind, format, args...)
}

// InvalidParams returns a [CodeInvalidParams] error, for params that conflict or exceed a limit.
func InvalidParams(kind, format string, args ...any) *Error {
	return NewError(CodeInvalidParams, kind, format, args...)
}

// Internal returns a [CodeInternal] error, for a failure of the server or of a service that it calls.
func Internal(kind, format string, args ...any) *Error {
	return NewError(CodeInternal, kind, format, args...)
}

// AsError returns the [*Error] in err's chain, or else an internal error with its text.
func AsError(err error) *Error {
	if protocolErr, ok := errors.AsType[*Error](err); ok {
		return protocolErr
	}
	if errors.Is(err, context.Canceled) {
		return Internal(KindCancelled, "the request was cancelled")
	}
	return Internal(KindInternal, "%v", err)
}

// HasKind reports whether err is an [*Error] of that kind.
func HasKind(err error, kind string) bool {
	protocolErr, ok := errors.AsType[*Error](err)
	return ok && protocolErr.Kind() == kind
}
