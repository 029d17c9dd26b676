package skill

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"spindle/internal/filecache"
	"spindle/plugins/extension/confine"
	"spindle/sdk/protocol"
)

const (
	maxNameLength       = 64
	maxFrontMatterBytes = 64 << 10
)

type frontMatter struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description"`
	Metadata    struct {
		ShortDescription string `yaml:"short-description"`
	} `yaml:"metadata"`
}

// sidecar is agents/openai.yaml.
type sidecar struct {
	Interface *struct {
		DisplayName      *string `yaml:"display_name"`
		ShortDescription *string `yaml:"short_description"`
		DefaultPrompt    *string `yaml:"default_prompt"`
		BrandColor       *string `yaml:"brand_color"`
		IconSmall        string  `yaml:"icon_small"`
		IconLarge        string  `yaml:"icon_large"`
	} `yaml:"interface"`
	Dependencies *protocol.SkillDependencies `yaml:"dependencies"`
	Policy       struct {
		AllowImplicitInvocation *bool `yaml:"allow_implicit_invocation"`
	} `yaml:"policy"`
}

// parseSkill reads the SKILL.md at path, which contains no symbolic link.
func parseSkill(reads *filecache.Reads, root confine.Root, path string) (*Skill, error) {
	text, err := reads.TextInRoot(string(root), path)
	if err != nil {
		return nil, err
	}
	front, err := parseFrontMatter(text)
	if err != nil {
		return nil, err
	}
	skill := &Skill{SkillMetadata: protocol.SkillMetadata{
		Name:             cmp.Or(collapseWhitespace(front.Name), filepath.Base(filepath.Dir(path))),
		Description:      collapseWhitespace(front.Description),
		ShortDescription: protocol.NullIfZero(collapseWhitespace(front.Metadata.ShortDescription)),
		Path:             path,
	}}
	switch {
	case skill.Description == "":
		return nil, errors.New("missing field `description`")
	case utf8.RuneCountInString(skill.Name) > maxNameLength:
		return nil, fmt.Errorf("invalid name: exceeds maximum length of %d characters", maxNameLength)
	}
	return skill, nil
}

func parseFrontMatter(text []byte) (front frontMatter, err error) {
	header, found := cutFrontMatter(bytes.ReplaceAll(text, []byte("\r"), []byte("\n")))
	switch {
	case !found:
		return front, errors.New("missing YAML frontmatter delimited by ---")
	case len(header) > maxFrontMatterBytes:
		return front, fmt.Errorf("the frontmatter is larger than %d KiB", maxFrontMatterBytes>>10)
	case !utf8.Valid(header):
		return front, errors.New("the frontmatter is not UTF-8 text")
	}
	err = yaml.Unmarshal(header, &front)
	if err == nil {
		return front, nil
	}
	if retryErr := yaml.Unmarshal(quoteInvalidValues(header), &front); retryErr != nil {
		return front, fmt.Errorf("invalid YAML: %w", err)
	}
	return front, nil
}

// cutFrontMatter returns the text before the closing "---". Earlier lines are retained as blank lines, so that YAML errors
// have the file's line numbers.
func cutFrontMatter(text []byte) (header []byte, found bool) {
	isOpen := false
	for line := range bytes.Lines(text) {
		isDelimiter := string(bytes.TrimRight(line, " \t\n")) == "---"
		switch {
		case isOpen && isDelimiter:
			return header, true
		case isOpen:
			header = append(header, line...)
		case isDelimiter || len(bytes.TrimSpace(line)) == 0:
			isOpen, header = isDelimiter, append(header, '\n')
		default:
			return nil, false
		}
	}
	return nil, false
}

// quoteInvalidValues quotes the value in lines such as `description: Use when: ...`, which are invalid YAML but common in
// published skills. It also replaces no-break spaces.
func quoteInvalidValues(header []byte) []byte {
	var fixed []byte
	for line := range bytes.Lines(bytes.ReplaceAll(header, []byte("\u00a0"), []byte(" "))) {
		key, value, ok := strings.Cut(string(line), ": ")
		isInvalid := ok && yaml.Unmarshal(line, new(yaml.Node)) != nil
		if isInvalid {
			line = []byte(key + ": " + strconv.Quote(strings.TrimSpace(value)) + "\n")
		}
		fixed = append(fixed, line...)
	}
	return fixed
}

func collapseWhitespace(text string) string { return strings.Join(strings.Fields(text), " ") }

// readSidecar sets the fields that agents/openai.yaml defines.
func (s *Skill) readSidecar(reads *filecache.Reads, root confine.Root, path string) error {
	text, err := reads.TextInRoot(string(root), path)
	if err != nil {
		return err
	}
	var decoded sidecar
	if err := yaml.Unmarshal(text, &decoded); err != nil {
		return fmt.Errorf("invalid YAML: %w", err)
	}
	s.OnRequest = decoded.Policy.AllowImplicitInvocation != nil && !*decoded.Policy.AllowImplicitInvocation
	s.Dependencies = decoded.Dependencies
	if declared := decoded.Interface; declared != nil {
		skillRoot := confine.Root(filepath.Dir(s.Path))
		s.Interface = &protocol.SkillInterface{
			DisplayName: declared.DisplayName, ShortDescription: declared.ShortDescription, DefaultPrompt: declared.DefaultPrompt,
			BrandColor: declared.BrandColor, IconSmall: skillRoot.ResolveAsset(declared.IconSmall),
			IconLarge: skillRoot.ResolveAsset(declared.IconLarge),
		}
	}
	return nil
}
