package model

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"
)

// getRetryDelay returns the delay that the error's headers or else its body request, or 0 if they request none.
func (e apiError) getRetryDelay() time.Duration {
	return cmp.Or(parseRetryAfter(e.headers), parseDelayInText(e.body))
}

// parseRetryAfter returns the delay in the Retry-After-Ms or Retry-After header. It returns 0 only if neither has a valid value.
func parseRetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	for _, text := range [...]string{header.Get("Retry-After-Ms") + "ms", value + "s"} {
		delay, err := time.ParseDuration(text)
		if err == nil {
			return max(delay, time.Millisecond)
		}
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	return max(time.Until(date), time.Millisecond)
}

// getDelayPattern matches "try again in 1m2.5s", Azure's "Try again in 11 seconds" and Gemini's `"retryDelay": "23s"`.
// The groups are a Go duration, or a number and the first letter of its unit.
var getDelayPattern = sync.OnceValue(func() *regexp.Regexp {
	const introduction = `(?:(?:try again|retry) (?:in|after) |"retrydelay":\s*")`
	return regexp.MustCompile(introduction + `(?:((?:[\d.]+(?:ms|[hms]))+)\b|([\d.]+) ?(s|m|h)(?:ec|in|our))`)
})

// parseDelayInText returns the delay that an error text states, or 0.
func parseDelayInText(text string) time.Duration {
	groups := getDelayPattern().FindStringSubmatch(strings.ToLower(text))
	if groups == nil {
		return 0
	}
	delay, _ := time.ParseDuration(strings.Join(groups[1:], "")) // 0 on error, which selects the exponential backoff
	return delay
}
