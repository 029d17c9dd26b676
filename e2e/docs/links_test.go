package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinks_Resolve(t *testing.T) {
	t.Parallel()
	for _, p := range append(readManual(t), readPage(t, filepath.Join(getRepositoryRoot(t), "CHANGELOG.md"))) {
		for _, match := range link.FindAllStringSubmatch(p.prose, -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := p.path
			if file != "" {
				target = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", p.name(), match[1], err)
			} else if anchor != "" && !slices.Contains(readPage(t, target).listAnchors(), anchor) {
				t.Errorf("%s links to %s, which matches no heading", p.name(), match[1])
			}
		}
	}
}

// listAnchors returns the anchors that GitHub generates for the page's headings.
func (p page) listAnchors() (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestREADME_ListsEveryPage(t *testing.T) {
	t.Parallel()
	pages := readManual(t)
	_, table, _ := strings.Cut(pages[0].prose, "\n## Manual\n")
	for _, p := range pages[1:] {
		if !strings.Contains(table, "(docs/"+p.name()+")") {
			t.Errorf("the README's table lacks %s", p.name())
		}
	}
}
