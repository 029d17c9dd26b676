// Package rules analyzes shell commands without running them, and evaluates them against the user's rules files.
package rules

import (
	"errors"
	"runtime"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxStackFrames limits the parser's recursion to several hundred nested commands.
const maxStackFrames = 5000

// depthLimitedReader fails if its caller's stack exceeds maxStackFrames. The parser has no
// recursion limit, and a stack overflow terminates the process.
type depthLimitedReader struct{ script *strings.Reader }

func (r depthLimitedReader) Read(into []byte) (int, error) {
	if runtime.Callers(maxStackFrames, make([]uintptr, 1)) > 0 {
		return 0, errors.New("the script is nested too deeply")
	}
	return r.script.Read(into)
}

// carriageReturnPlaceholder replaces "\r" during parsing. A shell treats "\r" as part of a word and the
// parser treats it as whitespace, a difference that could hide a command in a comment.
const carriageReturnPlaceholder = "\x01"

func newScriptReader(script string) depthLimitedReader {
	return depthLimitedReader{strings.NewReader(strings.ReplaceAll(script, "\r", carriageReturnPlaceholder))}
}

func parseScript(script string) (*syntax.File, error) {
	return syntax.NewParser(syntax.KeepComments(true)).Parse(newScriptReader(script), "")
}

// parseStrictly also rejects the line continuations on which the parser and a shell disagree: one after a comment,
// which a shell ends at the newline, and one after "$", which a shell joins into an expansion.
func parseStrictly(script string) (*syntax.File, error) {
	const continuation = "\\\n"
	file, err := parseScript(script)
	if err != nil || !strings.Contains(script, continuation) {
		return file, err
	}
	isAmbiguous := strings.Contains(script, "$"+continuation)
	syntax.Walk(file, func(node syntax.Node) bool {
		comment, ok := node.(*syntax.Comment)
		isAmbiguous = isAmbiguous || ok && strings.HasSuffix(comment.Text, continuation)
		return true
	})
	if isAmbiguous {
		return nil, errors.New("a line is continued after a comment or a $")
	}
	return file, nil
}

// simpleCommand is one command of a list or pipeline.
type simpleCommand struct {
	words   []word
	text    string // the source text
	isPiped bool   // its standard input is the output of the previous command
}

// splitSimpleCommands splits a script that consists only of simple commands joined by ;, &&, || and
// |, with no redirection to a file. It returns nil for any other script.
func splitSimpleCommands(script string, file *syntax.File) []simpleCommand {
	var commands []simpleCommand
	var addStatement func(stmt *syntax.Stmt, isPiped bool) bool
	addStatement = func(stmt *syntax.Stmt, isPiped bool) bool {
		if !isForeground(stmt) || !hasOnlySafeRedirects(stmt.Redirs) {
			return false
		}
		switch cmd := stmt.Cmd.(type) {
		case *syntax.BinaryCmd:
			return addStatement(cmd.X, isPiped) && addStatement(cmd.Y, cmd.Op == syntax.Pipe || cmd.Op == syntax.PipeAll)
		case *syntax.CallExpr:
			commands = append(commands, simpleCommand{readWords(cmd.Args), script[cmd.Pos().Offset():cmd.End().Offset()], isPiped})
			return len(cmd.Assigns) == 0
		default:
			return false
		}
	}
	for _, stmt := range file.Stmts {
		isSimple := addStatement(stmt, false)
		if !isSimple {
			return nil
		}
	}
	return commands
}

func isForeground(stmt *syntax.Stmt) bool {
	return !stmt.Background && !stmt.Coprocess && !stmt.Negated
}

// hasOnlySafeRedirects reports whether every redirection merges stdout and stderr or discards them.
func hasOnlySafeRedirects(redirects []*syntax.Redirect) bool {
	for _, redirect := range redirects {
		if redirect.N != nil && redirect.N.Value != "1" && redirect.N.Value != "2" {
			return false
		}
		target := readWord(redirect.Word)
		isMerge := redirect.Op == syntax.DplOut && (target == "1" || target == "2")
		isDiscard := (redirect.Op == syntax.RdrOut || redirect.Op == syntax.RdrAll) && target == "/dev/null"
		if !isMerge && !isDiscard {
			return false
		}
	}
	return true
}

// QuoteCommand joins argv into a command line that a shell splits into argv again.
func QuoteCommand(argv []string) string {
	quoted := make([]string, len(argv))
	for i, arg := range argv {
		switch {
		case arg != "" && strings.Trim(arg, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-./:@_") == "":
			quoted[i] = arg
		case strings.Contains(arg, "'") && !strings.ContainsAny(arg, "$`!"):
			quoted[i] = `"` + strings.ReplaceAll(strings.ReplaceAll(arg, `\`, `\\`), `"`, `\"`) + `"`
		default:
			quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'"'"'`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
