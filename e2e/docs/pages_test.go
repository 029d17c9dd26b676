package docs

import (
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

// page is a Markdown file, split into prose and code blocks.
type page struct {
	path   string
	prose  string
	blocks map[string][]string // by language
}

func getRepositoryRoot(t *testing.T) string {
	t.Helper()
	root, err := filepath.Abs("../..")
	assert.NoError(t, err)
	return root
}

// readManual returns the README followed by the pages of docs/.
func readManual(t *testing.T) []page {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(getRepositoryRoot(t), "docs", "*.md"))
	assert.NoError(t, err)
	pages := []page{readPage(t, filepath.Join(getRepositoryRoot(t), "README.md"))}
	for _, path := range paths {
		pages = append(pages, readPage(t, path))
	}
	return pages
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	p := page{path: path, blocks: map[string][]string{}}
	for i, part := range strings.Split(sdktest.ReadFile(t, path), "```") {
		if i%2 == 0 {
			p.prose += part
		} else {
			language, code, _ := strings.Cut(part, "\n")
			p.blocks[language] = append(p.blocks[language], code)
		}
	}
	return p
}

func (p page) name() string { return filepath.Base(p.path) }

// listCommands returns the lines of the page's shell blocks.
func (p page) listCommands() (commands []string) {
	for _, language := range []string{"sh", "bash", "shell", "console"} {
		for _, block := range p.blocks[language] {
			for line := range strings.Lines(strings.ReplaceAll(block, "\\\n", "")) {
				line = strings.TrimSpace(line)
				if line != "" && !strings.HasPrefix(line, "#") {
					commands = append(commands, line)
				}
			}
		}
	}
	return commands
}
