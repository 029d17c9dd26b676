package patch

import (
	"crypto/sha1"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// TurnDiff accumulates a turn's patches into one diff that `git apply` accepts.
type TurnDiff struct {
	root  string
	files map[string]*fileHistory
}

// fileHistory has the first and last version of one path in a turn.
type fileHistory struct {
	first, last *File
	origin      string // the path from which last was moved, or ""
	text        *string
}

// NewTurnDiff returns an empty diff whose paths are relative to root.
func NewTurnDiff(root string) *TurnDiff {
	return &TurnDiff{root: root, files: map[string]*fileHistory{}}
}

// Add records an applied plan, and returns the accumulated diff.
func (d *TurnDiff) Add(plan *Plan) string {
	origins := map[string]string{}
	for _, edit := range plan.edits {
		h := d.files[edit.displayPath]
		if h == nil {
			h = &fileHistory{first: edit.Before}
			d.files[edit.displayPath] = h
		}
		origins[edit.displayPath] = h.origin
		h.last, h.text = edit.After, nil
		if edit.After == nil || edit.displayOrigin != "" {
			h.origin = origins[edit.displayOrigin]
			if h.origin == "" {
				h.origin = edit.displayOrigin
			}
		}
	}
	renamed := map[string]bool{}
	for _, h := range d.files {
		if source := d.files[h.origin]; source != nil && h.first == nil && source.first != nil && source.last == nil && !renamed[h.origin] {
			renamed[h.origin] = true
		} else if h.origin != "" {
			h.origin, h.text = "", nil
		}
	}
	var diff strings.Builder
	for _, path := range slices.Sorted(maps.Keys(d.files)) {
		h := d.files[path]
		switch {
		case renamed[path]:
			continue
		case h.text != nil:
		case h.origin != "":
			h.text = new(formatFileDiff(d.getRelativePath(h.origin), d.getRelativePath(path), d.files[h.origin].first, h.last))
		default:
			h.text = new(formatFileDiff(d.getRelativePath(path), d.getRelativePath(path), h.first, h.last))
		}
		diff.WriteString(*h.text)
	}
	return diff.String()
}

func (d *TurnDiff) getRelativePath(path string) string {
	if relative, err := filepath.Rel(d.root, path); err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return path
}

func formatFileDiff(from, to string, before, after *File) string {
	oldName, newName := quoteName("a/"+from), quoteName("b/"+to)
	header := fmt.Sprintf("diff --git %s %s\n", oldName, newName)
	var old, updated string
	switch {
	case before == nil && after == nil:
		return ""
	case before == nil:
		header += "new file mode " + after.getGitMode() + "\n"
		oldName, updated = "/dev/null", after.Content
	case after == nil:
		header += "deleted file mode " + before.getGitMode() + "\n"
		old, newName = before.Content, "/dev/null"
	default:
		old, updated = before.Content, after.Content
		if before.getGitMode() != after.getGitMode() {
			header += fmt.Sprintf("old mode %s\nnew mode %s\n", before.getGitMode(), after.getGitMode())
		} else if old == updated && from == to {
			return ""
		}
		if from != to {
			header += fmt.Sprintf("rename from %s\nrename to %s\n", quoteName(from), quoteName(to))
		}
	}
	header += fmt.Sprintf("index %x..%x\n", before.computeBlobID(), after.computeBlobID())
	if old == updated {
		return header
	}
	return header + "--- " + oldName + "\n+++ " + newName + "\n" + formatUnifiedHunks(old, updated, 3)
}

func quoteName(name string) string {
	if !strings.ContainsAny(name, "\"\\\t\r\n") {
		return name
	}
	return `"` + strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\t", `\t`, "\r", `\r`, "\n", `\n`).Replace(name) + `"`
}

func (f *File) getGitMode() string {
	switch {
	case f.Mode&fs.ModeSymlink != 0:
		return "120000"
	case f.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

// computeBlobID returns the git object id of the content, or zeros if f is nil.
func (f *File) computeBlobID() []byte {
	if f == nil {
		return make([]byte, sha1.Size)
	}
	hash := sha1.New()
	fmt.Fprintf(hash, "blob %d\x00", len(f.Content))
	_, _ = io.WriteString(hash, f.Content)
	return hash.Sum(nil)
}
