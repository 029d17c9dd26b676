// Package commandfiles finds the files that a command line names, without running it.
package commandfiles

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"spindle/internal/fileio"
	"spindle/internal/gitcmd"
)

// FindInScript returns the absolute paths of the files that a shell script names when it
// runs in dir: its programs, the existing files among their arguments, and scripts that do
// not exist yet. It omits directories and the targets of output redirections.
func FindInScript(script, dir string, environment []string) []string {
	f := newFinder(dir, environment)
	f.visitScript(script)
	return f.files
}

// FindInArgv is [FindInScript] for a program that starts without a shell.
func FindInArgv(argv []string, dir string, environment []string) []string {
	f := newFinder(dir, environment)
	f.visitArgv(argv)
	return f.files
}

// maxScriptDepth limits the nesting of `sh -c`, which a variable that refers to itself makes infinite.
const maxScriptDepth = 4

type finder struct {
	dirs        []string // the initial directory, then the target of each cd
	environment []string
	files       []string
	depth       int // the number of enclosing scripts
}

func newFinder(dir string, environment []string) *finder {
	return &finder{dirs: []string{dir}, environment: append(slices.Clip(environment), "PWD="+dir)}
}

func (f *finder) visitScript(script string) {
	if f.depth > maxScriptDepth {
		return
	}
	f.depth++
	defer func() { f.depth-- }()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil { // the user's shell may accept more syntax than this parser
		f.visitArgv(strings.Fields(script))
		return
	}
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil && node.Value != nil {
				value, _ := expand.Literal(f.newExpandConfig(), node.Value) // an unknown value expands to nothing
				f.environment = append(f.environment, node.Name.Value+"="+value)
				f.addFile(value, false)
			}
		case *syntax.CallExpr:
			f.visitArgv(f.expandWords(node.Args...))
		case *syntax.WordIter:
			f.addOperands(f.expandWords(node.Items...))
		case *syntax.Redirect:
			if node.Op == syntax.RdrIn {
				f.addOperands(f.expandWords(node.Word))
			}
		}
	}
}

func (f *finder) expandWords(words ...*syntax.Word) (fields []string) {
	for _, word := range words {
		expanded, _ := expand.Fields(f.newExpandConfig(), word) // a word that needs a running shell names no known file
		fields = append(fields, expanded...)
	}
	return fields
}

func (f *finder) newExpandConfig() *expand.Config {
	return &expand.Config{
		Env:      expand.ListEnviron(f.environment...),
		ReadDir2: os.ReadDir,
		CmdSubst: f.substituteCommand,
		ProcSubst: func(*syntax.ProcSubst) (string, error) {
			return os.DevNull, nil
		},
	}
}

// substituteCommand evaluates `$(git rev-parse --show-toplevel)` and `$(pwd)`, with which hooks locate their scripts.
func (f *finder) substituteCommand(output io.Writer, substitution *syntax.CmdSubst) error {
	var text strings.Builder
	if err := syntax.NewPrinter().Print(&text, substitution); err != nil {
		return err
	}
	dir := f.dirs[len(f.dirs)-1]
	if strings.Contains(text.String(), "--show-toplevel") {
		if repository, found := gitcmd.Find(dir); found {
			dir = repository.Root
		}
	} else if !strings.Contains(text.String(), "pwd") {
		return nil
	}
	_, err := io.WriteString(output, dir)
	return err
}

var (
	interpreterPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^((ba|da|z|k|fi)?sh|python[0-9.]*|node|ruby|perl|php|lua|source|\.)$`)
	})
	wrapperArgumentPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(-|\w+=|[0-9.]+[smhd]?$)`) })
	commandOptionPattern   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`) })
	scriptPattern          = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^[^\s:@]+\.((ba|z)?sh|py|[cm]?[jt]s|rb|pl|php|lua|jar)$`)
	})
)

func (f *finder) visitArgv(argv []string) {
	if len(argv) == 0 {
		return
	}
	name, arguments := filepath.Base(argv[0]), argv[1:]
	f.addProgram(argv[0])
	f.addOperands(arguments)
	if len(arguments) == 0 {
		return
	}
	firstArgument := arguments[0]
	switch {
	case name == "cd":
		f.dirs = append(f.dirs, fileio.MakeAbsolute(f.dirs[len(f.dirs)-1], firstArgument))
	case slices.Contains([]string{"env", "exec", "command", "nohup", "nice", "timeout"}, name):
		// The wrapped program is the first argument that is not an option, an assignment or a number.
		index := slices.IndexFunc(arguments, func(argument string) bool { return !wrapperArgumentPattern().MatchString(argument) })
		if index >= 0 {
			f.visitArgv(arguments[index:])
		}
	case !interpreterPattern().MatchString(name):
	case !strings.HasPrefix(firstArgument, "-"):
		f.addFile(firstArgument, true)
	case strings.HasSuffix(name, "sh"):
		index := slices.IndexFunc(arguments, commandOptionPattern().MatchString)
		if index >= 0 && index+1 < len(arguments) {
			f.visitScript(arguments[index+1])
		}
	}
}

// addProgram also resolves a bare name, since PATH can name a directory of the workspace.
func (f *finder) addProgram(name string) {
	if strings.Contains(name, "/") {
		f.addFile(name, true)
		return
	}
	path, err := exec.LookPath(name)
	if err == nil {
		f.addFile(path, false)
	}
}

func (f *finder) addOperands(arguments []string) {
	for _, argument := range arguments {
		if strings.HasPrefix(argument, "-") {
			_, argument, _ = strings.Cut(argument, "=")
		}
		f.addFile(argument, scriptPattern().MatchString(argument))
	}
}

// addFile adds path if it is a regular file, or if it is missing and would run once created.
func (f *finder) addFile(path string, wouldRun bool) {
	if path == "" {
		return
	}
	for index, dir := range f.dirs {
		absolute := fileio.MakeAbsolute(dir, path)
		info, err := os.Stat(absolute)
		isCurrentDir := index == len(f.dirs)-1
		// While a sandboxed command runs, an empty directory is the placeholder of a missing script.
		if err == nil && info.Mode().IsRegular() || wouldRun && isCurrentDir && (err != nil || isEmptyDir(absolute)) {
			f.files = append(f.files, absolute)
		}
	}
}

func isEmptyDir(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}
