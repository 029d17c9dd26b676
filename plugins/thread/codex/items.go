package codex

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"mvdan.cc/sh/v3/syntax"

	"spindle/sdk/protocol"
)

// An item in a Codex log is, for the most part, the protocol's item in snake_case. It is converted as JSON,
// and then validated against the protocol's type.

// object is a JSON object without a fixed schema.
type object map[string]protocol.Raw

func parseObject(raw protocol.Raw) (o object, err error) {
	err = protocol.Unmarshal(raw, &o)
	if err == nil && o == nil {
		err = errors.New("expected a JSON object")
	}
	return o, err
}

// encode returns the JSON of a value whose encoding cannot fail.
func encode(value any) protocol.Raw {
	raw, _ := protocol.Marshal(value)
	return raw
}

// toCamelCase converts snake_case, kebab-case and PascalCase to camelCase.
func toCamelCase(name string) string {
	var out []rune
	upper := false
	for _, char := range name {
		switch {
		case char == '_' || char == '-':
			upper = len(out) > 0
			continue
		case upper:
			char = unicode.ToUpper(char)
		case len(out) == 0:
			char = unicode.ToLower(char)
		}
		out, upper = append(out, char), false
	}
	return string(out)
}

// parseCamelObject converts the member names of raw, and the value of its "type", to camelCase. If raw is not an object,
// the result is empty.
func parseCamelObject(raw protocol.Raw) object {
	o := object{}
	_ = protocol.Members(raw, func(name []byte, value protocol.Raw) bool { // validating the result reports missing members
		o[toCamelCase(string(name))] = value
		return true
	})
	o.convertValue("type")
	return o
}

func convertKeys(raw protocol.Raw) protocol.Raw { return encode(parseCamelObject(raw)) }

func (o object) convertValue(name string) {
	if text := protocol.Text(o[name]); text != "" {
		o[name] = encode(toCamelCase(text))
	}
}

func (o object) renameMember(from, to string) {
	if value, found := o[from]; found {
		delete(o, from)
		o[to] = value
	}
}

// decodeOrZero returns the zero value if raw is not a valid T.
func decodeOrZero[T any](raw protocol.Raw) (value T) {
	if err := protocol.Unmarshal(raw, &value); err != nil {
		return *new(T)
	}
	return value
}

// reshapeEach applies parseCamelObject and reshape to each element of list.
func reshapeEach(list protocol.Raw, reshape func(object)) protocol.Raw {
	var all []object
	for _, raw := range decodeOrZero[[]protocol.Raw](list) {
		o := parseCamelObject(raw)
		reshape(o)
		all = append(all, o)
	}
	return encode(all)
}

func convertItem(stored protocol.Raw) (item protocol.ThreadItem, err error) {
	o := parseCamelObject(stored)
	o.convertValue("status")
	if raw := o["duration"]; !protocol.IsNull(raw) {
		seconds, nanos := decodeOrZero[int64](protocol.Member(raw, "secs")), decodeOrZero[int64](protocol.Member(raw, "nanos"))
		o["durationMs"] = encode(seconds*1000 + nanos/int64(time.Millisecond))
	}
	switch protocol.Text(o["type"]) {
	case "userMessage":
		o["content"] = reshapeEach(o["content"], reshapeInput)
	case "agentMessage":
		var text strings.Builder
		for _, part := range decodeOrZero[[]protocol.Raw](o["content"]) {
			text.WriteString(protocol.Text(protocol.Member(part, "text")))
		}
		o["text"] = encode(text.String())
		delete(o, "memoryCitation") // it refers to Codex's memory store, which is not imported
	case "reasoning":
		o.renameMember("summaryText", "summary")
		o.renameMember("rawContent", "content")
	case "commandExecution":
		reshapeCommand(o)
	case "fileChange":
		o["changes"] = reshapeChanges(o["changes"])
	case "webSearch":
		if !protocol.IsNull(o["action"]) {
			o["action"] = convertKeys(o["action"])
		}
	case "imageView":
		o["path"] = toLocalPath(o["path"])
	case "collabAgentToolCall":
		o.convertValue("tool")
		o["agentsStates"] = reshapeAgentStates(o["agentsStates"])
	case "subAgentActivity":
		o.convertValue("kind")
	case "enteredReviewMode":
		o.renameMember("userFacingHint", "review")
	case "exitedReviewMode":
		o["review"] = encode(formatReview(o["reviewOutput"]))
	}
	err = protocol.Decode(encode(o), &item)
	return item, err
}

func reshapeInput(o object) {
	o.renameMember("imageUrl", "url")
	o.renameMember("audioUrl", "url")
	if elements, found := o["textElements"]; found {
		o["text_elements"] = reshapeEach(elements, func(object) {})
	}
}

func reshapeCommand(o object) {
	words := decodeOrZero[[]string](o["command"])
	for i, word := range words {
		if quoted, err := syntax.Quote(word, syntax.LangBash); err == nil {
			words[i] = quoted
		}
	}
	if words != nil {
		o["command"] = encode(strings.Join(words, " "))
	}
	o["cwd"] = toLocalPath(o["cwd"])
	o.convertValue("source")
	o["commandActions"] = reshapeEach(o["parsedCmd"], func(action object) { action.renameMember("cmd", "command") })
	if protocol.Text(o["aggregatedOutput"]) == "" {
		delete(o, "aggregatedOutput")
	}
}

func toLocalPath(raw protocol.Raw) protocol.Raw {
	if address, err := url.Parse(protocol.Text(raw)); err == nil && address.Scheme == "file" {
		return encode(address.Path)
	}
	return raw
}

func reshapeChanges(raw protocol.Raw) protocol.Raw {
	byPath := decodeOrZero[object](raw)
	var changes []object
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		change := byPath[path]
		diff := cmp.Or(protocol.Text(protocol.Member(change, "content")), protocol.Text(protocol.Member(change, "unified_diff")))
		changes = append(changes, object{"path": encode(path), "diff": encode(diff), "kind": change})
	}
	return encode(changes)
}

// reshapeAgentStates converts each state, which is a status name or an object that maps a status name to a message.
func reshapeAgentStates(raw protocol.Raw) protocol.Raw {
	states := map[string]object{}
	for id, state := range decodeOrZero[object](raw) {
		states[id] = object{"status": encode(toCamelCase(protocol.Text(state)))}
		for status, message := range parseCamelObject(state) {
			states[id] = object{"status": encode(status), "message": message}
		}
	}
	return encode(states)
}

func formatReview(output protocol.Raw) string {
	parts := []string{protocol.Text(protocol.Member(output, "overall_explanation"))}
	for _, finding := range decodeOrZero[[]protocol.Raw](protocol.Member(output, "findings")) {
		parts = append(parts, "- "+protocol.Text(protocol.Member(finding, "title"))+"\n  "+protocol.Text(protocol.Member(finding, "body")))
	}
	return strings.TrimSpace(strings.Join(parts, "\n\n"))
}

// convertLegacyItem converts a message event of a legacy log, which has no item records, to an item.
func convertLegacyItem(kind, id string, payload protocol.Raw) (protocol.ThreadItem, error) {
	var e struct {
		Message     string                 `json:"message"`
		Text        string                 `json:"text"`
		Images      []string               `json:"images"`
		LocalImages []string               `json:"local_images"`
		Phase       *protocol.MessagePhase `json:"phase"`
	}
	if err := protocol.Unmarshal(payload, &e); err != nil {
		return nil, err
	}
	switch kind {
	case "agent_message":
		return &protocol.ThreadItemAgentMessage{ID: id, Text: e.Message, Phase: e.Phase}, nil
	case "agent_reasoning":
		return &protocol.ThreadItemReasoning{ID: id, Summary: []string{e.Text}}, nil
	}
	content := []protocol.UserInput{&protocol.UserInputText{Text: e.Message}}
	for _, address := range e.Images {
		content = append(content, &protocol.UserInputImage{URL: &address})
	}
	for _, path := range e.LocalImages {
		content = append(content, &protocol.UserInputLocalImage{Path: path})
	}
	return &protocol.ThreadItemUserMessage{ID: id, Content: content}, nil
}
