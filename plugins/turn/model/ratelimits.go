package model

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"spindle/sdk/protocol"
)

// ParseRateLimits returns the usage windows in a response's headers, or nil for those that it lacks. For providers
// that count tokens and requests, the primary window is the tokens' and the secondary one the requests'.
func ParseRateLimits(headers http.Header, now time.Time) (primary, secondary *protocol.RateLimitWindow) {
	return cmp.Or(parsePercentWindow(headers, "x-codex-primary-"), parseCountWindow(headers, "tokens", now)),
		cmp.Or(parsePercentWindow(headers, "x-codex-secondary-"), parseCountWindow(headers, "requests", now))
}

// ReportRateLimits emits a codex.rate_limits event, which replaces the headers on a WebSocket, as those headers.
func (o *Output) ReportRateLimits(event protocol.Raw) {
	if cmp.Or(GetStringMember(event, "metered_limit_name"), "codex") != "codex" {
		return
	}
	headers := http.Header{}
	for _, windowName := range [...]string{"primary", "secondary"} {
		window := protocol.Member(protocol.Member(event, "rate_limits"), windowName)
		for _, field := range [...]string{"used_percent", "window_minutes", "reset_at"} {
			headers.Set("x-codex-"+windowName+"-"+strings.ReplaceAll(field, "_", "-"), string(protocol.Member(window, field)))
		}
	}
	o.emit(Event{Kind: ResponseHeaders, Headers: headers})
}

func parsePercentWindow(headers http.Header, prefix string) *protocol.RateLimitWindow {
	usedPercent, isValid := parseHeaderNumber(headers.Get(prefix + "used-percent"))
	if !isValid {
		return nil
	}
	minutes, _ := parseHeaderNumber(headers.Get(prefix + "window-minutes"))
	resetsAt, _ := parseHeaderNumber(headers.Get(prefix + "reset-at"))
	return &protocol.RateLimitWindow{
		UsedPercent:        int64(math.Round(usedPercent)),
		WindowDurationMins: protocol.NullIfZero(int64(minutes)),
		ResetsAt:           protocol.NullIfZero(int64(resetsAt)),
	}
}

// parseCountWindow reads OpenAI's headers, whose reset is a duration, or Anthropic's, whose reset is a time.
func parseCountWindow(headers http.Header, unit string, now time.Time) *protocol.RateLimitWindow {
	getField := func(field string) string {
		return cmp.Or(headers.Get("x-ratelimit-"+field+"-"+unit), headers.Get("anthropic-ratelimit-"+unit+"-"+field))
	}
	limit, _ := parseHeaderNumber(getField("limit"))
	remaining, isValid := parseHeaderNumber(getField("remaining"))
	if limit == 0 || !isValid {
		return nil
	}
	window := &protocol.RateLimitWindow{UsedPercent: int64(math.Round(100 * max(0, limit-remaining) / limit))}
	if delay, err := time.ParseDuration(getField("reset")); err == nil {
		window.ResetsAt = new(now.Add(delay).Unix())
	} else if resetsAt, err := time.Parse(time.RFC3339, getField("reset")); err == nil {
		window.ResetsAt = new(resetsAt.Unix())
	}
	return window
}

func parseHeaderNumber(text string) (number float64, isValid bool) {
	if text == "" {
		return 0, false
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || number < 0 || number > 1e15 {
		return 0, false
	}
	return number, true
}
