package patch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/fileio"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Plan is the validated set of edits that a patch would make.
type Plan struct {
	services.PatchPlan
	Summary string

	files Files
	edits []Edit

	// replaced has the paths that the patch deletes and also moves a file to.
	replaced map[string]bool
}

// NewPlan checks a patch against the files, and writes nothing.
func NewPlan(text, cwd string, files Files) (*Plan, error) {
	operations, err := parsePatch(text)
	if err != nil {
		return nil, err
	}
	p := &Plan{files: files, replaced: findReplacedPaths(operations, cwd)}
	p.Digests = map[string]string{}
	var summary, notes strings.Builder
	for _, op := range operations {
		var change protocol.FileUpdateChange
		resultPath := cmp.Or(op.moveTo, op.path)
		switch path := fileio.MakeAbsolute(cwd, op.path); op.marker {
		case addMarker:
			change, err = p.planContent(path, func(*File) string { return strings.Join(append(op.added, ""), "\n") })
		case deleteMarker:
			change, err = p.planDelete(path)
		default:
			change, err = p.planUpdate(path, fileio.MakeAbsolute(cwd, resultPath), func(content string) (string, error) {
				return applyHunks(path, content, op.hunks, &notes)
			})
		}
		if err != nil {
			return nil, err
		}
		p.Changes = append(p.Changes, change)
		fmt.Fprintln(&summary, getStatusLetter(change), resultPath)
	}
	p.Summary = summary.String() + notes.String()
	return p, nil
}

func findReplacedPaths(operations []operation, cwd string) map[string]bool {
	deleted, replaced := map[string]bool{}, map[string]bool{}
	for _, op := range operations {
		if op.marker == deleteMarker {
			deleted[fileio.MakeAbsolute(cwd, op.path)] = true
		}
	}
	for _, op := range operations {
		destination := fileio.MakeAbsolute(cwd, op.moveTo)
		if op.moveTo != "" && deleted[destination] && destination != fileio.MakeAbsolute(cwd, op.path) {
			replaced[destination] = true
		}
	}
	return replaced
}

func getStatusLetter(change protocol.FileUpdateChange) string {
	switch change.Kind.(type) {
	case *protocol.PatchChangeKindAdd:
		return "A"
	case *protocol.PatchChangeKindDelete:
		return "D"
	}
	return "M"
}

// Apply writes the files, if each is within the sandbox or in params.Approved, and the plan
// matches params.ExpectedDigests. home is $CODEX_HOME.
func (p *Plan) Apply(home string, params services.PatchParams) error {
	granted := map[string]bool{}
	for _, path := range params.Approved {
		granted[path] = true
	}
	if denied := slices.DeleteFunc(slices.Clone(p.Outside), func(path string) bool { return granted[path] }); len(denied) > 0 {
		return protocol.InvalidRequest(services.KindSandboxDenied, "the sandbox does not allow writing %s", strings.Join(denied, ", "))
	}
	for _, edit := range p.edits {
		key := getDigestKey(edit.Path)
		if params.ExpectedDigests != nil && params.ExpectedDigests[key] != p.Digests[key] {
			return newPatchError("%s changed after the patch was shown to the user. %s", edit.displayPath, rereadAdvice)
		}
	}
	err := p.files.Commit(home, p.edits)
	if errors.Is(err, fileio.ErrModified) {
		return newPatchError("%v. %s", err, rereadAdvice)
	}
	if cause, ok := errors.AsType[*protocol.Error](err); ok { // the outer message states whether the rollback is complete
		return protocol.Internal(cause.Kind(), "%v", err)
	}
	if err != nil {
		return wrapError("apply", "the patch", err)
	}
	return nil
}

const rereadAdvice = "Read it again, and send a patch that keeps those changes"

// getDigestKey returns path as JSON transmits it: each byte that is not UTF-8 becomes U+FFFD.
func getDigestKey(path string) string { return string([]rune(path)) }

// planContent reports the replacement of an existing file as an update, so that the removed lines are shown.
func (p *Plan) planContent(path string, getContent func(before *File) string) (protocol.FileUpdateChange, error) {
	edit, err := p.newEdit(path, true)
	if err != nil {
		return protocol.FileUpdateChange{}, err
	}
	content := getContent(edit.Before)
	edit.After = edit.Before.withContent(content)
	change := protocol.FileUpdateChange{Path: path, Kind: &protocol.PatchChangeKindAdd{}, Diff: content}
	if edit.Before != nil {
		change.Kind = &protocol.PatchChangeKindUpdate{}
		change.Diff = formatUnifiedHunks(edit.Before.Content, content, 1)
	}
	return change, p.recordEdit(edit, edit.Before.computeDigest())
}

func (p *Plan) planDelete(path string) (protocol.FileUpdateChange, error) {
	edit, err := p.newEditOfExisting("delete", path, false)
	if err != nil {
		return protocol.FileUpdateChange{}, err
	}
	change := protocol.FileUpdateChange{Path: path, Kind: &protocol.PatchChangeKindDelete{}, Diff: edit.Before.Content}
	if p.replaced[path] { // the move records this path
		return change, nil
	}
	return change, p.recordEdit(edit, edit.Before.computeDigest())
}

func (p *Plan) planUpdate(path, moveTo string, rewrite func(string) (string, error)) (change protocol.FileUpdateChange, err error) {
	edit, err := p.newEditOfExisting("update", path, true)
	if err != nil {
		return change, err
	}
	content, err := rewrite(edit.Before.Content)
	if err != nil {
		return change, err
	}
	edit.After = edit.Before.withContent(content)
	diff := formatUnifiedHunks(edit.Before.Content, content, 1)
	change = protocol.FileUpdateChange{Path: path, Kind: &protocol.PatchChangeKindUpdate{}, Diff: diff}
	if moveTo == path {
		return change, p.recordEdit(edit, computeDiffDigest(diff))
	}
	change.Kind, change.Diff = &protocol.PatchChangeKindUpdate{MovePath: &moveTo}, diff+"\n\nMoved to: "+moveTo
	source, err := p.newEditOfExisting("move", path, false)
	if err != nil {
		return change, err
	}
	target, err := p.newEdit(moveTo, !p.replaced[moveTo])
	if err != nil {
		return change, err
	}
	if target.Before != nil && !p.replaced[moveTo] {
		return change, newPatchError("Failed to move %s: %s already exists. "+
			"Choose another path or, to replace that file, add '%s %s' to the patch", path, moveTo, deleteMarker, moveTo)
	}
	target.After, target.MovedFrom, target.displayOrigin = edit.After, edit.Path, path
	if err := p.recordEdit(source, computeDiffDigest(diff)); err != nil {
		return change, err
	}
	return change, p.recordEdit(target, target.Before.computeDigest())
}

// computeDiffDigest omits the line numbers, so that an edit elsewhere in the file does not invalidate an approval.
func computeDiffDigest(diff string) string {
	var text strings.Builder
	for line := range strings.Lines(diff) {
		if strings.HasPrefix(line, "@@") {
			line = "@@\n"
		}
		text.WriteString(line)
	}
	return fileio.ComputeDigest(text.String(), 0)
}

// newEdit reads the file at path, if any. If follow is false, it reads a symlink itself, not its target.
func (p *Plan) newEdit(path string, follow bool) (edit Edit, err error) {
	edit.displayPath = path
	if follow {
		edit.Path, err = p.files.ResolvePath(path)
	} else {
		edit.Path, err = p.files.ResolvePath(filepath.Dir(path))
		edit.Path = filepath.Join(edit.Path, filepath.Base(path))
	}
	if err == nil {
		edit.Before, err = p.files.Read(edit.Path, MaxFileBytes)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return edit, wrapError("read", path, err)
	}
	return edit, nil
}

func (p *Plan) newEditOfExisting(verb, path string, follow bool) (Edit, error) {
	edit, err := p.newEdit(path, follow)
	if err == nil && edit.Before == nil {
		err = newPatchError("Failed to %s %s: there is no such file. Check its path from the working directory", verb, path)
	}
	return edit, err
}

// recordEdit adds an edit. digest identifies what the edit overwrites, and is "" for a new file.
func (p *Plan) recordEdit(edit Edit, digest string) error {
	key := getDigestKey(edit.Path)
	if p.Digests[key] != "" {
		return newPatchError("invalid patch: %s appears more than once. Combine its changes in one section", edit.displayPath)
	}
	p.Digests[key] = cmp.Or(digest, "absent")
	p.edits = append(p.edits, edit)
	if !p.files.IsWritable(edit.Path) {
		p.Outside = append(p.Outside, edit.Path)
	}
	return nil
}

// withContent returns a copy of f, which may be nil, with the given content.
func (f *File) withContent(content string) *File {
	if f == nil {
		return &File{Content: content}
	}
	return &File{Content: content, Mode: f.Mode, Metadata: f.Metadata}
}

// wrapError converts err to a patch error for the model, unless it already has an error kind.
func wrapError(verb, subject string, err error) error {
	if _, hasKind := errors.AsType[*protocol.Error](err); hasKind {
		return err
	}
	return newPatchError("Failed to %s %s: %v", verb, subject, err)
}
