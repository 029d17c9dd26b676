package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/tools/txtar"

	"spindle/internal/assert"
)

// quietPeriod is how long a recording waits for further messages that no step lists.
const quietPeriod = 500 * time.Millisecond

// recordedLine is a line of the updated session.
type recordedLine struct {
	step
	messageIndex int      // the index of its message
	message      *message // non-nil if the line is to be rewritten
}

// updateScenario rewrites the session and preserves the steps that pass. Missing messages are recorded from Codex;
// Spindle supplies only the values of `spindle:` steps.
func (r *scenarioRun) updateScenario() {
	var session strings.Builder
	var block []recordedLine
	var last step
	flush := func() {
		if last.verb != "" && last.verb != "model" && r.isReference() {
			block = append(block, r.collectUnexpected()...)
		}
		slices.SortStableFunc(block, func(a, b recordedLine) int { return cmp.Compare(a.messageIndex, b.messageIndex) })
		for _, line := range block {
			session.WriteString(r.formatLine(line) + "\n")
		}
		block, last = nil, step{}
	}
	for _, s := range r.scenario.steps {
		if s.isExpectation() {
			block = append(block, r.reviseStep(s, block))
			continue
		}
		flush()
		session.WriteString(s.text + "\n")
		if s.isFor(r.name) && !s.isDeclaration() {
			r.executeAction(s)
			last = s
		}
	}
	flush()
	files := r.scenario.archive.Files
	files[slices.IndexFunc(files, func(f txtar.File) bool { return f.Name == "session" })].Data = []byte(session.String())
	assert.NoError(r.t, os.WriteFile(r.scenario.path, txtar.Format(r.scenario.archive), 0o644))
}

// isReference reports whether the steps shared by both programs are recorded from this program.
func (r *scenarioRun) isReference() bool { return r.name == codex || !r.scenario.isFor(codex) }

func (r *scenarioRun) reviseStep(s step, block []recordedLine) recordedLine {
	line := recordedLine{step: s}
	if block != nil {
		line.messageIndex = block[len(block)-1].messageIndex
	}
	if !s.isFor(r.name) {
		return line
	}
	m, mismatches := r.findMessage(s)
	switch json, _ := s.getValue(); {
	case m == nil:
		r.reportFailure(s, "missing: %.200s", s.text)
	case !r.isReference() && s.program == "":
	case json == "" || mismatches != nil:
		line.message = m
	}
	if m != nil && r.isReference() && !s.isUnordered {
		line.messageIndex = m.index
	}
	return line
}

// collectUnexpected waits for a quiet period and returns the messages that no step has consumed.
func (r *scenarioRun) collectUnexpected() (lines []recordedLine) {
	for count := -1; count != len(r.receiveMessages()); time.Sleep(quietPeriod) {
		count = len(r.inbox.messages)
	}
	for _, m := range r.listUnexpected() {
		m.isConsumed = true
		if m.verb == serverRequest {
			r.inbox.serverRequestID = m.id
		}
		lines = append(lines, recordedLine{messageIndex: m.index, message: m})
	}
	return lines
}

func (r *scenarioRun) formatLine(line recordedLine) string {
	if line.message == nil {
		return line.text
	}
	var prefix string
	if line.program != "" {
		prefix = line.program + ": "
	}
	if line.isUnordered {
		prefix += "~"
	}
	return prefix + r.formatStep(line.message)
}

var (
	uuid            = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	measuredMembers = regexp.MustCompile(`(At|AtMs|durationMs|timeUsedSeconds|score)$`)
	// proseMembers have program-specific wording or vary between runs.
	proseMembers = regexp.MustCompile(
		`^(userAgent|serverName|installationId|details|additionalDetails|disabledReason|timestamp|backwardsCursor|\w+BackwardsCursor)$`,
	)
	// handleMembers are opaque values that later requests refer to.
	handleMembers = regexp.MustCompile(`^(nextCursor|turnCursor|processId|revision|authorizationUrl)$`)
)

// formatStep formats m as the step that expects it.
func (r *scenarioRun) formatStep(m *message) string {
	namePrefix, _, _ := strings.Cut(m.method, "/")
	value := r.generalizeValue(namePrefix, "", m.value)
	if members, ok := value.(object); ok && (m.method == "warning" || m.method == "deprecationNotice" || m.method == "configWarning") {
		for _, name := range []string{"message", "summary"} {
			if members[name] != nil {
				members[name] = "…"
			}
		}
	}
	return m.verb + " " + m.method + " " + encodeJSON(value)
}

// generalizeValue replaces the variable parts of value with placeholders. The placeholder of an id is named after owner.
func (r *scenarioRun) generalizeValue(owner, name string, value any) any {
	switch value := value.(type) {
	case object:
		members := object{}
		for _, inner := range slices.Sorted(maps.Keys(value)) {
			if value[inner] != nil {
				members[inner] = r.generalizeValue(cmp.Or(name, owner), inner, value[inner])
			}
		}
		for inner, member := range maps.Clone(members) {
			delete(members, inner)
			members[r.names.replaceValuesWithNames(inner)] = member
		}
		return members
	case []any:
		items := []any{}
		for _, item := range value {
			items = append(items, r.generalizeValue(owner, strings.TrimSuffix(name, "s"), item))
		}
		return items
	case float64:
		if measuredMembers.MatchString(name) {
			return "$number"
		}
	case string:
		return r.generalizeText(owner, name, value)
	}
	return value
}

func (r *scenarioRun) generalizeText(owner, name, text string) string {
	switch {
	case proseMembers.MatchString(name) || measuredMembers.MatchString(name) || strings.Contains(text, "/rollout-"):
		return "…"
	case handleMembers.MatchString(name) && len(text) > 1: // a one-character handle is a literal from the scenario
		return r.bindValue(name, text)
	case name == "id":
		name = owner
	}
	return uuid.ReplaceAllStringFunc(r.names.replaceValuesWithNames(text), func(id string) string {
		if strings.HasPrefix(id, "00000000") { // a literal from the scenario
			return id
		}
		return r.bindValue(strings.TrimSuffix(name, "Id"), id)
	})
}

func (r *scenarioRun) bindValue(namePrefix, value string) string {
	for name, bound := range r.names {
		if bound == value {
			return name
		}
	}
	for n := 1; ; n++ {
		if name := fmt.Sprintf("$%s%d", namePrefix, n); r.names[name] == "" {
			r.names[name] = value
			return name
		}
	}
}
