package rules

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"spindle/internal/fileio"
)

// maxExecutionSteps terminates a rules file that loops. One rule takes about ten steps.
const maxExecutionSteps = 1_000_000

// Load reads rules/*.rules in each of dirs. Its error names the file and line.
func Load(dirs []string) (*Set, error) {
	set := &Set{hostExecutables: map[string][]string{}}
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		entries, err := os.ReadDir(filepath.Join(dir, "rules"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return nil, err
		}
		for _, entry := range entries {
			// Editors create hidden lock files with the same extension.
			if name := entry.Name(); entry.IsDir() || filepath.Ext(name) != ".rules" || strings.HasPrefix(name, ".") {
				continue
			}
			if err := set.loadFile(filepath.Join(dir, "rules", entry.Name())); err != nil {
				return nil, err
			}
		}
	}
	return set, nil
}

// LoadRestrictions adds only the prompt and forbidden rules of dirs, whose files a sandboxed command may have written.
func (s *Set) LoadRestrictions(dirs []string) error {
	loaded, err := Load(dirs)
	if err != nil {
		return err
	}
	s.rules = append(s.rules, slices.DeleteFunc(loaded.rules, func(r rule) bool { return r.decision < Prompt })...)
	s.addNetworkRestrictions(loaded)
	return nil
}

func (s *Set) loadFile(path string) error {
	source, err := fileio.ReadText(path)
	if err != nil {
		return err
	}
	if before, _, found := bytes.Cut(source, []byte{0}); found { // the Starlark scanner treats NUL as the end of the file
		return fmt.Errorf("%s:%d: the file contains a NUL byte", path, bytes.Count(before, []byte("\n"))+1)
	}
	builtins := starlark.StringDict{}
	for name, call := range map[string]func(starlark.Tuple, []starlark.Tuple) error{
		"prefix_rule":     s.addPrefixRule,
		"host_executable": s.addHostExecutable,
		"network_rule":    s.addNetworkRule,
	} {
		builtin := func(_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
			return starlark.None, call(args, kwargs)
		}
		builtins[name] = starlark.NewBuiltin(name, builtin)
	}
	thread := &starlark.Thread{Print: func(*starlark.Thread, string) {}}
	thread.SetMaxExecutionSteps(maxExecutionSteps)
	_, err = starlark.ExecFileOptions(&syntax.FileOptions{TopLevelControl: true, GlobalReassign: true}, thread, path, source, builtins)
	if evalErr, ok := errors.AsType[*starlark.EvalError](err); ok {
		for i := range evalErr.CallStack {
			if position := evalErr.CallStack.At(i).Pos; position.Filename() == path {
				return fmt.Errorf("%s: %w", position, err)
			}
		}
	}
	return err
}

func (s *Set) addPrefixRule(args starlark.Tuple, kwargs []starlark.Tuple) error {
	var r rule
	var pattern *starlark.List
	match, notMatch, decision := new(starlark.List), new(starlark.List), "allow"
	err := starlark.UnpackArgs("prefix_rule", args, kwargs,
		"pattern", &pattern, "decision??", &decision, "match??", &match, "not_match??", &notMatch, "justification??", &r.justification)
	if err != nil {
		return err
	}
	r.decision = map[string]Decision{"allow": Allow, "prompt": Prompt, "forbidden": Forbidden}[decision]
	if r.decision == NoMatch {
		return fmt.Errorf(`decision must be "allow", "prompt" or "forbidden", not %q`, decision)
	}
	for element := range pattern.Elements() {
		alternatives, err := toStrings(element)
		if err != nil || len(alternatives) == 0 {
			return fmt.Errorf("a pattern element must be a string or a list of strings, not %s", element)
		}
		r.pattern = append(r.pattern, alternatives)
	}
	if len(r.pattern) == 0 {
		return errors.New("pattern must not be empty")
	}
	if err := s.checkExamples(r, match, true); err != nil {
		return err
	}
	s.rules = append(s.rules, r)
	return s.checkExamples(r, notMatch, false)
}

func (s *Set) checkExamples(r rule, examples *starlark.List, expectMatch bool) error {
	for example := range examples.Elements() {
		argv, err := toStrings(example)
		if err != nil {
			return err
		}
		if line, ok := starlark.AsString(example); ok {
			argv = splitExample(line)
		}
		// An example may name the program by any path, since its host_executable may be declared later.
		withBaseName := stringsToWords(argv)
		if len(withBaseName) > 0 {
			withBaseName[0] = withBaseName[0].baseName()
		}
		if expectMatch && !s.matchesStrictly(r, stringsToWords(argv)) && !s.matchesStrictly(r, withBaseName) {
			return fmt.Errorf("the pattern does not match the example %s", example)
		}
		if !expectMatch && s.matchesStrictly(r, stringsToWords(argv)) {
			return fmt.Errorf("the pattern matches the not_match example %s", example)
		}
	}
	return nil
}

func splitExample(line string) []string {
	if file, err := parseScript(line); err == nil {
		if commands := splitSimpleCommands(line, file); len(commands) == 1 && areAllKnown(commands[0].words) {
			return wordsToStrings(commands[0].words)
		}
	}
	return strings.Fields(line)
}

func (s *Set) addHostExecutable(args starlark.Tuple, kwargs []starlark.Tuple) error {
	var name string
	var list *starlark.List
	if err := starlark.UnpackArgs("host_executable", args, kwargs, "name", &name, "paths", &list); err != nil {
		return err
	}
	paths, err := toStrings(list)
	for _, path := range paths {
		if !filepath.IsAbs(path) || filepath.Base(path) != name {
			return fmt.Errorf("%q is not an absolute path that ends in %q", path, name)
		}
	}
	s.hostExecutables[name] = paths
	return err
}

// toStrings converts a Starlark string or list of strings.
func toStrings(value starlark.Value) ([]string, error) {
	list, ok := value.(*starlark.List)
	if !ok {
		list = starlark.NewList([]starlark.Value{value})
	}
	var found []string
	for element := range list.Elements() {
		text, ok := starlark.AsString(element)
		if !ok {
			return nil, fmt.Errorf("expected a string, not %s", element)
		}
		found = append(found, text)
	}
	return found, nil
}
