package exec

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"spindle/internal/fileio"
	"spindle/internal/gitcmd"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk/services"
)

// fileDenialPatterns are lower-case substrings of the errors that programs print when the sandbox denies access to a file.
var fileDenialPatterns = []string{"read-only file system", "permission denied", "device or resource busy", "erofs", "eacces"}

var getRepositoryCreationPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\bgit\s+(init|clone)\b`) })

func containsAny(text string, substrings []string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(text, substring) })
}

// explainDenial names the path rule that stopped a failed command, judging by the end of its output. It returns "" if none did.
func (l *localEnvironment) explainDenial(params services.RunParams, outputTail string) string {
	cwd := fileio.MakeAbsolute(l.cwd, params.Cwd)
	isInReservedDir := strings.Contains(outputTail, "/.git") || strings.Contains(outputTail, "'.' already exists")
	if isInReservedDir && getRepositoryCreationPattern().MatchString(params.Argv[len(params.Argv)-1]) {
		if _, isRepository := gitcmd.Find(cwd); !isRepository {
			return "The sandbox reserves .git in a workspace root, so the directory is not empty and no repository can be created there. " +
				"Create it in a new subdirectory, or run the command with require_escalated while no other command is running."
		}
	}
	if !containsAny(strings.ToLower(outputTail), fileDenialPatterns) {
		return ""
	}
	layout, err := l.newLayout(params.Sandbox)
	if err != nil || layout == nil {
		return ""
	}
	explanation := ""
	for line := range strings.Lines(outputTail) {
		if containsAny(strings.ToLower(line), fileDenialPatterns) {
			explanation = cmp.Or(explanation, explainErrorLine(layout, cwd, line))
		}
	}
	return explanation
}

// explainErrorLine tries the words of an error message that look like paths, last first, since the first often names the program.
func explainErrorLine(layout *sandbox.Layout, cwd, line string) string {
	words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n'\"`‘’:,()", r) })
	for index, word := range slices.Backward(words) {
		if !strings.ContainsAny(word, "/.") || index == 0 && len(words) > 3 {
			continue
		}
		realPath, err := sandbox.ResolvePath(fileio.MakeAbsolute(cwd, word))
		if explanation := layout.ExplainAccess(realPath); err == nil && explanation != "" {
			return explanation
		}
	}
	if strings.Contains(strings.ToLower(line), "read-only file system") {
		return layout.DescribeWritableRoots()
	}
	return ""
}
