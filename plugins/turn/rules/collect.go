package rules

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxDepth limits the nesting of scripts and wrapper commands.
const maxDepth = 16

// commandCollector collects the commands that static analysis finds in a script, including nested scripts.
type commandCollector struct {
	commands [][]word
	unparsed []string // scripts that a shell would run, and that could not be parsed
}

// collectScript parses text and collects its commands at any position in the syntax tree.
func (c *commandCollector) collectScript(text string, depth int) {
	if depth > maxDepth {
		c.unparsed = append(c.unparsed, text)
		return
	}
	file, err := parseStrictly(text)
	if err != nil {
		c.unparsed = append(c.unparsed, text)
		return
	}
	c.collectFile(file, depth)
}

func (c *commandCollector) collectFile(file *syntax.File, depth int) {
	pipedInput := map[*syntax.Stmt]string{}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.BinaryCmd:
			if node.Op == syntax.Pipe || node.Op == syntax.PipeAll {
				pipedInput[node.Y] = getStaticOutput(node.X)
			}
		case *syntax.Stmt:
			if call, ok := node.Cmd.(*syntax.CallExpr); ok {
				c.collectCommand(readWords(call.Args), pipedInput[node]+getHereText(node), depth)
			}
		}
		return true
	})
}

// getHereText returns the standard input that a here-document or here-string supplies to stmt.
func getHereText(stmt *syntax.Stmt) string {
	var text word
	for _, redirect := range stmt.Redirs {
		if redirect.Hdoc != nil {
			text = word(readDoubleQuoted(redirect.Hdoc.Parts))
		} else if redirect.Op == syntax.WordHdoc {
			text = readWord(redirect.Word)
		}
	}
	return text.toScript()
}

// getStaticOutput returns the text that stmt writes to a pipe, if that text is a literal in the script.
func getStaticOutput(stmt *syntax.Stmt) string {
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 {
		if name := readWord(call.Args[0]).baseName(); name == "echo" || name == "printf" {
			return strings.ReplaceAll(joinWords(optionSpec{}.skipOptions(readWords(call.Args[1:]))), `\n`, "\n")
		}
	}
	return getHereText(stmt)
}

func joinWords(words []word) string { return word(strings.Join(wordsToStrings(words), " ")).toScript() }

// collectCommand collects a command and the commands that it runs. input is its standard input, or "" if that is unknown.
func (c *commandCollector) collectCommand(words []word, input string, depth int) {
	if len(words) == 0 {
		return
	}
	depth++
	if depth > maxDepth {
		c.unparsed = append(c.unparsed, joinWords(words))
		return
	}
	c.commands = append(c.commands, words)
	name, args := words[0].baseName(), words[1:]
	switch name {
	case "sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "su", "runuser", "script":
		c.collectScript(getShellScript(args, input), depth)
	case "eval", "watch":
		c.collectScript(joinWords(optionSpec{"n", "interval"}.skipOptions(args)), depth)
	case "trap", "alias":
		for _, arg := range args {
			if name == "alias" {
				arg = arg[strings.IndexByte(string(arg), '=')+1:]
			}
			c.collectScript(arg.toScript(), depth)
		}
	case "find":
		for _, inner := range getFindExecCommands(args) {
			c.collectCommand(inner, "", depth)
		}
	default:
		if text := getInlineScript(name, args); text != "" {
			c.collectScript(text, depth)
		} else {
			c.collectCommand(getWrappedCommand(name, args), input, depth)
		}
	}
}

// getShellScript returns the argument of a shell's -c option, or else input.
func getShellScript(args []word, input string) string {
	for i, arg := range args {
		if text, ok := strings.CutPrefix(string(arg), "--command="); ok {
			return word(text).toScript()
		}
		if arg.hasFlag("c") || arg == "--command" {
			if rest := (optionSpec{"oO", "rcfile init-file"}).skipOptions(args[i:]); len(rest) > 0 {
				return rest[0].toScript()
			}
		}
	}
	return input
}

// getInlineScript returns the command line that a wrapper receives as one argument, or "".
func getInlineScript(name word, args []word) string {
	if name == "flock" && len(args) > 2 && args[len(args)-2] == "-c" {
		return args[len(args)-1].toScript()
	}
	if name != "env" {
		return ""
	}
	for i := range args[:len(args)-len(getWrappedCommand(name, args))] {
		for _, option := range [...]string{"--split-string=", "--split-string", "-S"} {
			if first, ok := strings.CutPrefix(string(args[i]), option); ok {
				return "env " + word(first).toScript() + " " + joinWords(args[i+1:])
			}
		}
	}
	return ""
}

func getFindExecCommands(args []word) [][]word {
	var commands [][]word
	for i := 0; i < len(args); i++ {
		if slices.Contains([]word{"-exec", "-execdir", "-ok", "-okdir"}, args[i]) {
			start := i + 1
			for i < len(args) && args[i] != ";" && args[i] != "+" {
				i++
			}
			commands = append(commands, args[start:i])
		}
	}
	return commands
}

// getWrappedCommand returns the command that a wrapper such as sudo runs, or nil.
func getWrappedCommand(name word, args []word) []word {
	var spec optionSpec
	operandCount := 0 // the number of operands that precede the command
	switch name {
	case "builtin", "nohup", "setsid", "busybox", "noglob", "nocorrect", "unbuffer", "caffeinate":
	case "command":
		if len(args) > 0 && args[0].hasFlag("vV") {
			return nil
		}
	case "env":
		spec = optionSpec{"uCPa", "unset chdir argv0"}
	case "sudo", "doas":
		spec = optionSpec{"ugChpDRrtTU", "user group close-from host prompt chdir chroot role type command-timeout other-user"}
	case "exec":
		spec = optionSpec{short: "a"}
	case "time":
		spec = optionSpec{"fo", "format output"}
	case "nice", "ionice":
		spec = optionSpec{"nc", "adjustment class classdata"}
	case "stdbuf":
		spec = optionSpec{"ioe", "input output error"}
	case "strace", "ltrace":
		spec = optionSpec{short: "abeEIoOpPsSuX"}
	case "xargs":
		spec = optionSpec{"adEILnPs", "arg-file delimiter max-args max-procs max-chars"}
		if command := spec.skipOptions(args); len(command) > 0 {
			return append(slices.Clone(command), unknownSegment)
		}
	case "timeout":
		spec, operandCount = optionSpec{"ks", "kill-after signal"}, 1
	case "flock":
		spec, operandCount = optionSpec{"wE", "timeout wait conflict-exit-code"}, 1
	case "chroot", "taskset", "chrt":
		operandCount = 1
	default:
		return nil
	}
	args = spec.skipOptions(args)
	for len(args) > 0 && (operandCount > 0 || args[0] == "-" || strings.Contains(string(args[0]), "=")) {
		args, operandCount = spec.skipOptions(args[1:]), operandCount-1
	}
	return args
}
