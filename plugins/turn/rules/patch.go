package rules

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// ExtractPatch returns the patch of a script that is only `[cd DIR &&] apply_patch <<'EOF'`, or
// apply_patch with the patch as its argument. workdir is "" without a cd.
func ExtractPatch(script string) (patch, workdir string, ok bool) {
	if !strings.Contains(script, "apply_patch") && !strings.Contains(script, "applypatch") {
		return "", "", false
	}
	file, err := parseScript(script)
	if err != nil || len(file.Stmts) != 1 || !isForeground(file.Stmts[0]) {
		return "", "", false
	}
	stmt := file.Stmts[0]
	if binary, isBinary := stmt.Cmd.(*syntax.BinaryCmd); isBinary {
		cd := getLiteralArgv(binary.X)
		if binary.Op != syntax.AndStmt || len(cd) != 2 || cd[0] != "cd" || len(binary.X.Redirs) > 0 {
			return "", "", false
		}
		stmt, workdir = binary.Y, string(cd[1])
	}
	call := getLiteralArgv(stmt)
	switch {
	case len(call) == 0 || call[0] != "apply_patch" && call[0] != "applypatch":
	case len(call) == 2 && len(stmt.Redirs) == 0:
		return string(call[1]), workdir, true
	case len(call) == 1 && len(stmt.Redirs) == 1 && stmt.Redirs[0].Hdoc != nil:
		return getHeredocSource(script, stmt.Redirs[0]), workdir, true
	}
	return "", "", false
}

// ContainsBarePatch reports whether a shell would execute the lines of a patch in script as commands,
// or would discard a patch in a here-document that no command reads.
func ContainsBarePatch(script string) bool {
	if !strings.Contains(script, "*** ") {
		return false
	}
	script = strings.TrimSpace(strings.TrimPrefix(script, "\uFEFF"))
	found := startsWithPatchHeader(script)
	// Statements are read one at a time, since a shell runs those that precede a syntax error.
	for stmt, err := range syntax.NewParser().StmtsSeq(newScriptReader(script)) {
		if err != nil {
			continue
		}
		for node := range syntax.Preorder(stmt) {
			if inner, ok := node.(*syntax.Stmt); ok && isPatchStatement(script, inner) {
				found = true
			}
		}
	}
	return found
}

func isPatchStatement(script string, stmt *syntax.Stmt) bool {
	if stmt.Cmd == nil {
		return startsWithPatchHeader(strings.TrimSpace(getHereText(stmt)))
	}
	return startsWithPatchHeader(script[min(int(stmt.Pos().Offset()), len(script)):])
}

func startsWithPatchHeader(text string) bool {
	headers := []string{"*** Begin Patch", "*** Add File:", "*** Update File:", "*** Delete File:"}
	return slices.ContainsFunc(headers, func(header string) bool { return strings.HasPrefix(text, header) })
}

func getLiteralArgv(stmt *syntax.Stmt) []word {
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(call.Assigns) == 0 && isForeground(stmt) {
		if words := readWords(call.Args); areAllKnown(words) {
			return words
		}
	}
	return nil
}

// getHeredocSource returns the here-document without expansion: a "$" in a patch is
// file content, even if the model did not quote the delimiter.
func getHeredocSource(script string, redirect *syntax.Redirect) string {
	delimiter := string(readWord(redirect.Word))
	var text strings.Builder
	for line := range strings.Lines(script[redirect.Hdoc.Pos().Offset():]) {
		if redirect.Op == syntax.DashHdoc {
			line = strings.TrimLeft(line, "\t")
		}
		if strings.TrimSuffix(line, "\n") == delimiter {
			break
		}
		text.WriteString(line)
	}
	return text.String()
}
