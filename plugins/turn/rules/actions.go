package rules

import (
	"path/filepath"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

// ParseActions describes a script for display in a client. A script that does anything but read, list or
// search gives one unknown action. The result must not be used for approval decisions.
func ParseActions(script, cwd string) []protocol.CommandAction {
	unknown := []protocol.CommandAction{&protocol.CommandActionUnknown{Command: script}}
	file, err := parseStrictly(script)
	if err != nil {
		return unknown
	}
	var actions []protocol.CommandAction
	commands := splitSimpleCommands(script, file)
	hasNoAction := func(command simpleCommand) bool { return describeCommand(command, cwd) == nil }
	hasSingleAction := len(slices.DeleteFunc(slices.Clone(commands), hasNoAction)) == 1
	for _, command := range commands {
		if strings.ContainsAny(command.text, "$`(") && !areAllKnown(command.words) {
			return unknown // a substitution can run any command
		}
		if hasSingleAction { // the action's command includes the cd and the filters
			command.text = script
		}
		if words := command.words; len(words) == 2 && words[0] == "cd" && words[1].isKnown() {
			cwd = resolvePath(cwd, words[1])
		} else if commandActions := describeCommand(command, cwd); commandActions != nil {
			actions = append(actions, commandActions...)
		} else if !command.isPiped || !isFilter(words) {
			return unknown
		}
	}
	if len(actions) == 0 {
		return unknown
	}
	return actions
}

func resolvePath(cwd string, path word) string {
	if filepath.IsAbs(string(path)) {
		return string(path)
	}
	return filepath.Join(cwd, string(path))
}

func describeCommand(command simpleCommand, cwd string) []protocol.CommandAction {
	name, args := command.words[0], command.words[1:]
	if name == "git" && len(args) > 0 {
		name, args = "git "+args[0], args[1:]
	}
	switch name {
	case "cat", "less", "more", "bat":
		return newReadActions(command, cwd, optionSpec{}.getOperands(args))
	case "head", "tail":
		return newReadActions(command, cwd, optionSpec{"nc", "lines bytes"}.getOperands(args))
	case "nl":
		return newReadActions(command, cwd, optionSpec{short: "bnsvwi"}.getOperands(args))
	case "sed":
		if isSedPrint(args) {
			return newReadActions(command, cwd, args[2:])
		}
	case "ls", "git ls-files":
		return newListActions(command, optionSpec{"Iw", "ignore sort"}.getOperands(args))
	case "tree":
		if !slices.Contains(args, "-o") {
			return newListActions(command, optionSpec{short: "LPI"}.getOperands(args))
		}
	case "find":
		return describeFind(command, args)
	case "grep", "egrep", "fgrep", "git grep", "rg", "ag", "ack":
		return describeSearch(command, args)
	}
	return nil
}

// isSedPrint reports whether args is `-n 10,20p FILE...`, the only form of sed that is known to be read-only.
func isSedPrint(args []word) bool {
	return len(args) > 1 && args[0] == "-n" && strings.Trim(string(args[1]), "0123456789,$;p") == "" &&
		!slices.ContainsFunc(args[2:], word.isOption)
}

func isFilter(words []word) bool {
	name, args := words[0], words[1:]
	switch name {
	case "head", "tail", "wc", "nl", "cat", "cut", "tr", "column":
		return true
	case "sort", "uniq":
		return len(optionSpec{short: "kt"}.getOperands(args)) == 0 && !slices.ContainsFunc(args, func(arg word) bool {
			return arg.hasFlag("o") || strings.HasPrefix(string(arg), "--")
		})
	default:
		return name == "sed" && isSedPrint(args)
	}
}

func newReadActions(command simpleCommand, cwd string, files []word) []protocol.CommandAction {
	if !areAllKnown(files) {
		return nil
	}
	var actions []protocol.CommandAction
	for _, file := range files {
		actions = append(actions, &protocol.CommandActionRead{
			Command: command.text, Name: string(file.baseName()), Path: resolvePath(cwd, file),
		})
	}
	return actions
}

// getKnownWord returns words[index], or nil if index is out of range or the word has an unknown segment.
func getKnownWord(words []word, index int) *string {
	if index < 0 || index >= len(words) || !words[index].isKnown() {
		return nil
	}
	return new(string(words[index]))
}

func newListActions(command simpleCommand, paths []word) []protocol.CommandAction {
	return []protocol.CommandAction{&protocol.CommandActionListFiles{Command: command.text, Path: getKnownWord(paths, 0)}}
}

func newSearchActions(command simpleCommand, query, path *string) []protocol.CommandAction {
	return []protocol.CommandAction{&protocol.CommandActionSearch{Command: command.text, Query: query, Path: path}}
}

func describeFind(command simpleCommand, args []word) []protocol.CommandAction {
	if len(getFindExecCommands(args)) > 0 || slices.ContainsFunc(args, func(arg word) bool {
		return arg == "-delete" || arg == "-fls" || strings.HasPrefix(string(arg), "-fprint")
	}) {
		return nil
	}
	paths := args
	if first := slices.IndexFunc(args, word.isOption); first >= 0 {
		paths = args[:first]
	}
	testIndex := slices.IndexFunc(args, func(arg word) bool { return slices.Contains([]word{"-name", "-iname", "-path", "-regex"}, arg) })
	if testIndex < 0 {
		return newListActions(command, paths)
	}
	return newSearchActions(command, getKnownWord(args, testIndex+1), getKnownWord(paths, 0))
}

func describeSearch(command simpleCommand, args []word) []protocol.CommandAction {
	if slices.ContainsFunc(args, func(arg word) bool { return strings.HasPrefix(string(arg), "--pre") || arg.hasFlag("O") }) {
		return nil // these options run a program
	}
	spec := optionSpec{"ABCfgmtT", "glob iglob type type-not max-count max-depth context include exclude exclude-dir"}
	operands := spec.getOperands(args)
	if slices.Contains(args, "--files") {
		return newListActions(command, operands)
	}
	return newSearchActions(command, getKnownWord(operands, 0), getKnownWord(operands, 1))
}
