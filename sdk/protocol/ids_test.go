package protocol_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

const canonicalID = "0199aabb-ccdd-7eef-8001-23456789abcd"

func TestCanonicalizeIDs_Members(t *testing.T) {
	expand := strings.NewReplacer("$UPPER", strings.ToUpper(canonicalID), "$ID", canonicalID).Replace
	for params, expected := range map[string]string{
		`{"threadId":"$UPPER","turnId":"$UPPER"}`:                 `{"threadId":"$ID","turnId":"$UPPER"}`,
		`{"thread\u0049d":"{$ID}"}`:                               `{"threadId":"$ID"}`,
		`{"threadId":"$ID","threadId":"urn:uuid:$UPPER"}`:         `{"threadId":"$ID","threadId":"$ID"}`,
		`{"parentThreadId":"$UPPER","threadIds":["$UPPER",1,""]}`: `{"parentThreadId":"$ID","threadIds":["$ID",1,""]}`,
		`{"scoped":"$UPPER"}`:                                     `{"scoped":"$ID"}`,
		`{"threadId":"NOT AN ID", "a":{"threadId":"$UPPER"}}`:     `{"threadId":"NOT AN ID", "a":{"threadId":"$UPPER"}}`,
		`["$UPPER"]`: `["$UPPER"]`,
		``:           ``,
	} {
		assert.Equal(t, params, string(protocol.CanonicalizeIDs(protocol.Raw(expand(params)), "thread", "scoped")), expand(expected))
	}
}

func TestCanonicalizeIDs_CanonicalParamsDoNotAllocate(t *testing.T) {
	params := protocol.Raw(`{"threadId":"` + canonicalID + `","input":[{"type":"text","text":"go"}]}`)
	assert.Equal(t, "allocations", testing.AllocsPerRun(10, func() { protocol.CanonicalizeIDs(params, "thread", "threadId") }), 0)
}
