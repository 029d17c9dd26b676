package layers

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/fileio"
	"spindle/sdk/services"
)

const defaultProjectDocBytes = 32 << 10

// loadInstructions reads at most one instruction file from home and from each directory of the project.
func (s *Stack) loadInstructions(home string, p *project) {
	names := []string{"AGENTS.override.md", "AGENTS.md"}
	resolvedHome := s.cache.resolveLinks(home)
	checkHomeLink := func(target string) error {
		if filepath.Ext(target) != ".md" && filepath.Dir(target) == resolvedHome {
			return errPrivateLink
		}
		return nil
	}
	if file, found := s.readFirstInstructions(home, names, checkHomeLink); found {
		s.Instructions = append(s.Instructions, file)
	}
	remainingBytes := uint64(defaultProjectDocBytes)
	if s.Settings.ProjectDocMaxBytes != nil {
		remainingBytes = *s.Settings.ProjectDocMaxBytes
	}
	if remainingBytes == 0 {
		return
	}
	names = append(names, s.Settings.ProjectDocFallbackFilenames...)
	for _, dir := range slices.Backward(p.dirs) {
		trust := p.getTrust(dir)
		if trust == Untrusted {
			continue
		}
		file, found := s.readFirstInstructions(dir, names, func(target string) error {
			return checkProjectLink(target, s.cache.resolveLinks(p.getRoot()), resolvedHome, trust)
		})
		if !found || (dir == home && len(s.Instructions) > 0 && s.Instructions[0].Path == file.Path) {
			continue
		}
		if uint64(len(file.Text)) > remainingBytes {
			s.Warnings = append(s.Warnings,
				fmt.Sprintf("%s is truncated to %d bytes: the project's instructions exceed project_doc_max_bytes", file.Path,
					remainingBytes))
			file.Text, remainingBytes = strings.ToValidUTF8(file.Text[:remainingBytes], ""), 0
		} else {
			remainingBytes -= uint64(len(file.Text))
		}
		if file.Text != "" {
			s.Instructions = append(s.Instructions, file)
		}
	}
}

var errPrivateLink = errors.New("it links to a private file")

// checkProjectLink returns an error unless target is an acceptable instruction file. A link made by a repository or a
// sandboxed command could otherwise send the user's credentials to the model.
func checkProjectLink(target, root, home string, trust Trust) error {
	isInProject := IsWithin(root, target)
	isHomeFile := filepath.Dir(target) == home || !isInProject && IsWithin(home, target)
	switch {
	case !isInProject && trust != Trusted:
		return errors.New("it links out of a project that is not trusted")
	case isHomeFile && !strings.HasPrefix(filepath.Base(target), "AGENTS."), strings.Contains(target, "/.git/"):
		return errPrivateLink
	case !isInProject && !isMarkdown(target):
		return fmt.Errorf("it links out of the project to %s, which is not a Markdown file", target)
	case !isMarkdown(target) && !isPlainText(target):
		return fmt.Errorf("it links to %s, which is not a Markdown or text file", target)
	}
	return nil
}

func isMarkdown(path string) bool {
	return slices.Contains([]string{".md", ".mdc", ".mdx", ".markdown"}, strings.ToLower(filepath.Ext(path)))
}

// isPlainText also accepts the instruction files of other agents.
func isPlainText(path string) bool {
	extensions := []string{".txt", ".rst", ".adoc", ".rules", ".clinerules", ".cursorrules", ".windsurfrules"}
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
}

// readFirstInstructions returns the first non-empty file of names in dir. It follows a symbolic link only if checkLink accepts
// its target.
func (s *Stack) readFirstInstructions(dir string, names []string, checkLink func(target string) error) (services.Instructions, bool) {
	for _, name := range names {
		path := filepath.Join(dir, name)
		target := s.cache.resolveLinks(path)
		text, err := s.readText(target)
		if err == nil && strings.TrimSpace(text) == "" {
			continue
		}
		if err == nil && target != filepath.Join(s.cache.resolveLinks(dir), name) {
			err = checkLink(target)
		}
		if err == nil {
			return services.Instructions{Path: path, Text: text}, true
		}
		s.SkipInstructions(path, err.Error())
	}
	return services.Instructions{}, false
}

// SkipInstructions removes path from Instructions and adds a warning. Call it before the stack is shared.
func (s *Stack) SkipInstructions(path, reason string) {
	s.Instructions = slices.DeleteFunc(s.Instructions, func(file services.Instructions) bool { return file.Path == path })
	s.Warnings = append(s.Warnings, fmt.Sprintf("%s is skipped: %s", path, reason))
}

// resolvePromptFile returns the file that key names, or "" if it is not set.
// It rejects a link to another kind of file, which a sandboxed command could have made.
func (s *Stack) resolvePromptFile(key string) (string, error) {
	path, _ := s.Table[key].(string)
	if path == "" {
		return "", nil
	}
	target := s.cache.resolveLinks(path)
	if !isMarkdown(target) && filepath.Base(target) != filepath.Base(path) {
		return "", s.NewKeyError([]string{key}, "`%s` is a link to %s, which is not a Markdown file; name that file itself", key, target)
	}
	return target, nil
}

func (s *Stack) readText(resolvedPath string) (string, error) {
	data, err := s.cache.readResolved(resolvedPath, MaxFileBytes+1)
	if err != nil || data == nil {
		return "", err
	}
	if len(data) > MaxFileBytes {
		return "", fmt.Errorf("the file is larger than %d MiB", MaxFileBytes>>20)
	}
	text, err := fileio.DecodeText(data)
	return string(text), err
}

func (s *Stack) loadBaseInstructions() error {
	s.BaseInstructions = s.Settings.Instructions
	path, err := s.resolvePromptFile("model_instructions_file")
	if path == "" {
		return err
	}
	text, err := s.readText(path)
	text = strings.TrimSpace(text)
	if err == nil && text == "" {
		err = errors.New("the file is missing or empty")
	}
	if err != nil {
		return s.NewKeyError([]string{"model_instructions_file"}, "cannot read the model instructions in %s: %v", path, err)
	}
	s.BaseInstructions = &text
	return nil
}
