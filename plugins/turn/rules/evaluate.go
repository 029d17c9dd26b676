package rules

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Decision is the result of matching a script against the rules. A greater value is stricter.
type Decision int

// The decisions.
const (
	NoMatch Decision = iota
	Allow
	Prompt
	Forbidden
)

// Evaluation is the result of the static analysis of a script.
type Evaluation struct {
	Decision Decision

	// Reason explains a Prompt or Forbidden decision to the user or the model.
	Reason string

	// Dangerous is true if the script runs a destructive command, such as rm -f, that no rule allows.
	Dangerous bool

	// Prefix is the only command of the script that no allow rule matches, as the pattern
	// for a new rule. It is nil if there is no such single command.
	Prefix []string
}

// Set holds the rules of one or more files. A nil Set is empty.
type Set struct {
	rules        []rule
	networkRules []networkRule

	// hostExecutables maps a program name to the only paths at which an allow rule for that name matches.
	hostExecutables map[string][]string
}

type rule struct {
	pattern       [][]string // the alternatives for each word
	decision      Decision
	justification string
}

// Evaluate applies the rules to every command that static analysis finds in script.
func (s *Set) Evaluate(script string) Evaluation {
	if s == nil {
		s = &Set{}
	}
	var collector commandCollector
	file, err := parseStrictly(script)
	if err != nil {
		collector.unparsed = []string{script}
	} else {
		collector.collectFile(file, 0)
	}

	var evaluation Evaluation
	for _, command := range collector.commands {
		s.applyRestrictions(&evaluation, command)
	}
	for _, text := range collector.unparsed {
		// Without a syntax tree, any word may be the start of a command.
		words := stringsToWords(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n;&|(){}<>`'\"\\", r) }))
		for i := range words {
			evaluation.Dangerous = evaluation.Dangerous || isDangerous(words[i:min(len(words), i+32)])
		}
		if evaluation.Decision == NoMatch && slices.ContainsFunc(s.rules, func(r rule) bool { return r.decision >= Prompt }) {
			evaluation.Decision, evaluation.Reason = Prompt, "this command cannot be parsed, so the rules cannot be checked"
		}
	}
	if evaluation.Decision == NoMatch && err == nil {
		s.applyAllowRules(&evaluation, splitSimpleCommands(script, file))
	}
	return evaluation
}

// applyRestrictions raises evaluation's decision for each prompt or forbidden rule that
// matches command. A match that is possible but not certain gives Prompt.
func (s *Set) applyRestrictions(evaluation *Evaluation, command []word) {
	evaluation.Dangerous = evaluation.Dangerous || isDangerous(command)
	for _, r := range s.rules {
		if r.decision < Prompt || r.decision <= evaluation.Decision {
			continue
		}
		matches, certain := r.matchLoosely(command)
		switch {
		case !matches && !r.matchesAfterOptions(command):
		case certain && r.decision == Forbidden:
			evaluation.Decision, evaluation.Reason = Forbidden, r.formatReason("`%s` is forbidden by a rule")
		case certain:
			evaluation.Decision, evaluation.Reason = Prompt, r.formatReason("`%s` requires approval by a rule")
		case evaluation.Decision < Prompt:
			evaluation.Decision, evaluation.Reason = Prompt, r.formatReason("this command may run `%s`, which a rule restricts")
		}
	}
}

func (r rule) formatReason(format string) string {
	words := make([]string, len(r.pattern))
	for i, alternatives := range r.pattern {
		words[i] = strings.Join(alternatives, "|")
	}
	reason := fmt.Sprintf(format, strings.Join(words, " "))
	if r.justification != "" {
		reason += ": " + r.justification
	}
	return reason
}

// matchLoosely matches a program in any directory, and treats an unknown segment as any
// text. certain is false if the match depends on an unknown segment.
func (r rule) matchLoosely(command []word) (matches, certain bool) {
	certain = true
	for i := range r.pattern {
		if i == len(command) {
			return !certain && len(command) == 1, false // a single expansion can produce a whole command
		}
		if !r.mayMatchWord(i, command[i]) {
			return false, false
		}
		if i > 0 && !command[i].isKnown() {
			return true, false // an expansion can produce several words
		}
		certain = certain && command[i].baseName().isKnown()
	}
	return true, certain
}

// mayMatchWord reports whether w could be the pattern's word at index.
func (r rule) mayMatchWord(index int, w word) bool {
	return slices.ContainsFunc(r.pattern[index], func(text string) bool {
		return w.mayEqual(text) || index == 0 && w.baseName().mayEqual(string(word(text).baseName()))
	})
}

// matchesAfterOptions reports whether the command matches once options are skipped, as `git -C . tag` matches `git tag`.
// Which options take a value is unknown, so it tries the word after each both as a value and as an operand.
func (r rule) matchesAfterOptions(command []word) bool {
	if !r.mayMatchWord(0, command[0]) {
		return false
	}
	isReachable := make([]bool, len(r.pattern)+1) // indexed by the number of pattern words matched so far
	isReachable[1] = true
	mayBeValue := false
	for _, w := range command[1:] {
		skippable := mayBeValue || w.isOption() || strings.HasPrefix(string(w), "+") // as in `cargo +nightly publish`
		for count := len(r.pattern) - 1; count > 0; count-- {
			if isReachable[count] && r.mayMatchWord(count, w) {
				if count+1 == len(r.pattern) || !w.isKnown() { // an expansion can produce several words
					return true
				}
				isReachable[count+1] = true
			}
			isReachable[count] = isReachable[count] && skippable
		}
		mayBeValue = w.isOption() && !strings.Contains(string(w), "=")
	}
	return false
}

// applyAllowRules sets the decision to Allow if an allow rule matches every command. If
// exactly one command is unmatched, it sets evaluation.Prefix.
func (s *Set) applyAllowRules(evaluation *Evaluation, commands []simpleCommand) {
	var unmatched [][]word
	for _, command := range commands {
		if !areAllKnown(command.words) {
			return
		}
		if !slices.ContainsFunc(s.rules, func(r rule) bool { return r.decision == Allow && s.matchesStrictly(r, command.words) }) {
			unmatched = append(unmatched, command.words)
		}
	}
	if len(unmatched) == 1 {
		evaluation.Prefix = wordsToStrings(unmatched[0])
	} else if len(unmatched) == 0 && len(commands) > 0 {
		*evaluation = Evaluation{Decision: Allow}
	}
}

// matchesStrictly reports whether command starts with r's pattern. A path matches a
// program name only if the agent cannot have written that path.
func (s *Set) matchesStrictly(r rule, command []word) bool {
	if len(command) < len(r.pattern) {
		return false
	}
	for i, alternatives := range r.pattern {
		text := string(command[i])
		if !slices.Contains(alternatives, text) && (i > 0 || !s.isTrustedPath(text) || !slices.Contains(alternatives, path.Base(text))) {
			return false
		}
	}
	return true
}

func (s *Set) isTrustedPath(program string) bool {
	dir, name := path.Split(program)
	if paths, isListed := s.hostExecutables[name]; isListed {
		return slices.Contains(paths, program)
	}
	return slices.Contains([]string{"/bin/", "/usr/bin/", "/sbin/", "/usr/sbin/"}, dir)
}

// isDangerous reports whether command destroys data without confirmation.
func isDangerous(command []word) bool {
	name, args := command[0].baseName(), command[1:]
	switch name {
	case "rm":
		if end := slices.Index(args, "--"); end >= 0 {
			args = args[:end]
		}
		return slices.ContainsFunc(args, func(arg word) bool {
			return arg.hasFlag("f") || len(arg) > 2 && strings.HasPrefix("--force", string(arg))
		})
	case "dd":
		return slices.ContainsFunc(args, func(arg word) bool {
			device, ok := strings.CutPrefix(string(arg), "of=/dev/")
			return ok && device != "null" && !strings.HasPrefix(device, "std") && !strings.HasPrefix(device, "shm/")
		})
	default:
		return name == "shred" || name == "wipefs" || name == "mkfs" || strings.HasPrefix(string(name), "mkfs.")
	}
}
