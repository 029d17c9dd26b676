package protocol

import (
	"bytes"
	"uuid"
)

// CanonicalizeIDs returns params with each thread id in the canonical form of a
// UUID: lower case, with hyphens. It allocates only if an id has another form.
//
// A thread id is a top-level member named threadId or threadIds, one whose name
// ends in ThreadId or ThreadIds, or the field of a scope whose kind is "thread".
// A value that is not a UUID is left for the handler to reject.
func CanonicalizeIDs(params Raw, scopeKind, scopeField string) Raw {
	isID := func(name []byte) bool {
		singular := bytes.TrimSuffix(name, []byte("s"))
		return string(singular) == "threadId" || bytes.HasSuffix(singular, []byte("ThreadId")) ||
			scopeKind == "thread" && string(name) == scopeField
	}
	canonical := true
	_ = Members(params, func(name []byte, value Raw) bool { // the handler rejects params that are not an object
		canonical = !isID(name) || IsNull(value) || isCanonicalID(value)
		return canonical
	})
	if canonical {
		return params
	}
	replaced, _ := ReplaceMembers(params, func(name []byte, value Raw) Raw { // returns params unchanged on an error
		if !isID(name) {
			return value
		}
		return canonicalizeValue(value)
	})
	return replaced
}

// isCanonicalID reports whether a JSON value has the length of a canonical UUID
// and no upper case or escape, so that canonicalizeValue would not change it.
func isCanonicalID(value Raw) bool {
	if len(value) != len(`"00000000-0000-0000-0000-000000000000"`) || value[0] != '"' {
		return false
	}
	for _, c := range value {
		if 'A' <= c && c <= '\\' {
			return false
		}
	}
	return true
}

// canonicalizeValue rewrites one id, or each id of a list.
func canonicalizeValue(value Raw) Raw {
	if value.Kind() != '[' {
		return canonicalizeID(value)
	}
	var ids []Raw
	if err := Unmarshal(value, &ids); err != nil {
		return value
	}
	for i, id := range ids {
		ids[i] = canonicalizeID(id)
	}
	return MustMarshal(ids)
}

func canonicalizeID(value Raw) Raw {
	id, err := uuid.Parse(Text(value))
	if err != nil {
		return value
	}
	return Raw(`"` + id.String() + `"`)
}
