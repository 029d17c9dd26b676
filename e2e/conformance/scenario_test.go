package conformance

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"spindle/internal/assert"
)

// The program names that can prefix a step.
const (
	spindle = "spindle"
	codex   = "codex"
)

// The verbs of the steps that expect a message.
const (
	result        = "<"
	errorResponse = "!"
	notification  = "*"
	serverRequest = "?"
)

func isResponse(verb string) bool { return verb == result || verb == errorResponse }

type scenario struct {
	name, path string
	archive    *txtar.Archive
	steps      []step
}

// step is one line of a session.
type step struct {
	line        int
	text        string
	program     string // "" for both
	isUnordered bool
	verb, rest  string
}

func loadScenarios(t *testing.T) []scenario {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	var scenarios []scenario
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		assert.NoError(t, err)
		scenarios = append(scenarios, newScenario(path, archive))
	}
	return scenarios
}

func newScenario(path string, archive *txtar.Archive) scenario {
	s := scenario{name: strings.TrimSuffix(filepath.Base(path), ".txtar"), path: path, archive: archive}
	above, _, _ := strings.Cut(string(txtar.Format(archive)), "-- session --\n")
	line := strings.Count(above, "\n") + 1
	for text := range strings.Lines(s.getFile("session")) {
		line++
		s.steps = append(s.steps, parseStep(line, strings.TrimSpace(text)))
	}
	return s
}

func parseStep(line int, text string) step {
	s := step{line: line, text: text}
	for _, program := range []string{spindle, codex} {
		if rest, ok := strings.CutPrefix(text, program+": "); ok {
			s.program, text = program, rest
		}
	}
	text, s.isUnordered = strings.CutPrefix(text, "~")
	s.verb, s.rest, _ = strings.Cut(text, " ")
	return s
}

func (s scenario) getFile(name string) string {
	for _, file := range s.archive.Files {
		if file.Name == name {
			return string(file.Data)
		}
	}
	return ""
}

// hasStepWithPrefix reports whether a step begins with the whole words in prefix.
func (s scenario) hasStepWithPrefix(prefix string) bool {
	return slices.ContainsFunc(s.steps, func(st step) bool { return strings.HasPrefix(st.text+" ", prefix+" ") })
}

func (s scenario) isFor(program string) bool {
	return program == spindle || !s.hasStepWithPrefix("only spindle:")
}

func (s step) isFor(program string) bool { return s.program == "" || s.program == program }

func (s step) isExpectation() bool {
	return slices.Contains([]string{result, errorResponse, notification, serverRequest}, s.verb)
}

// isDeclaration reports whether the step is blank, a comment or a declaration, none of which is executed.
func (s step) isDeclaration() bool {
	return slices.Contains([]string{"", "#", "differs", "only", "ignore"}, s.verb)
}

func (s step) method() string {
	method, _, _ := strings.Cut(s.rest, " ")
	return method
}

// getValue returns the JSON that follows the method, and whether it has the keyword `has`.
func (s step) getValue() (json string, partial bool) {
	_, json, _ = strings.Cut(s.rest, " ")
	return strings.CutPrefix(json, "has ")
}
