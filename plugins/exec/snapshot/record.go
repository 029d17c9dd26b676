package snapshot

import (
	"bufio"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The files of a record have one base path and these suffixes.
const (
	beginSuffix   = ".begin"   // written at the first snapshot; it contains the name of the cache
	contentSuffix = ".content" // the content of each change's Before
	recordSuffix  = ".json"    // written last
)

// record has the changes of one turn or of one restore.
type record struct {
	Sandbox services.Sandbox           `json:"sandbox"`
	Changes []change                   `json:"changes"`
	Omitted []protocol.RestoreOmission `json:"omitted"`

	path string
}

func (s *Store) getThreadDirectory(threadID string) string {
	return filepath.Join(s.getDirectory(), "thread-"+url.PathEscape(threadID))
}

func (s *Store) getTurnPath(threadID, turnID string) string {
	return filepath.Join(s.getThreadDirectory(threadID), "turn-"+url.PathEscape(turnID))
}

// getRestorePath returns the base path of an entry in a thread's stack of restores.
func (s *Store) getRestorePath(threadID string, index int) string {
	return filepath.Join(s.getThreadDirectory(threadID), fmt.Sprintf("restore-%d", index))
}

func (s *Store) countRestores(threadID string) (count int) {
	for exists(s.getRestorePath(threadID, count) + recordSuffix) {
		count++
	}
	return count
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func readRecord(path string) (*record, error) {
	data, err := os.ReadFile(path + recordSuffix)
	if err != nil {
		return nil, err
	}
	result := &record{path: path}
	return result, protocol.Unmarshal(data, result)
}

func removeRecord(path string) error {
	return errors.Join(os.RemoveAll(path+recordSuffix), os.RemoveAll(path+contentSuffix))
}

// writeContents stores the old content of changes in the record at path, and updates their offsets.
func (s *Store) writeContents(path string, changes []change, readContent func(change) ([]byte, error)) error {
	var file *os.File
	var writer *bufio.Writer
	var offset int64
	for index, item := range changes {
		if item.Omission != "" || !item.Before.hasContent() {
			continue
		}
		content, err := readContent(item)
		if err != nil {
			return fmt.Errorf("%s: %w", item.Path, err)
		}
		if file == nil {
			file, err = os.OpenFile(path+contentSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
			if err != nil {
				return err
			}
			defer file.Close()
			writer = bufio.NewWriter(file)
		}
		_, _ = writer.Write(content) // Flush returns the error
		changes[index].Before = &version{Mode: item.Before.Mode, Digest: item.Before.Digest, Offset: offset, Size: int64(len(content))}
		offset += int64(len(content))
	}
	if file == nil {
		return nil
	}
	s.pruneOccasionally(offset)
	return writer.Flush()
}

// writeRecord needs no rename, since a truncated record does not parse.
func writeRecord(path string, value *record) error {
	return os.WriteFile(path+recordSuffix, protocol.MustMarshal(value), 0o600)
}

// syncRecord makes a record survive a power failure.
func syncRecord(path string) error {
	for _, name := range []string{path + contentSuffix, path + recordSuffix, filepath.Dir(path)} {
		file, err := os.Open(name)
		if errors.Is(err, os.ErrNotExist) { // no change has old content
			continue
		}
		if err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *record) readContent(v *version) ([]byte, error) {
	file, err := os.Open(r.path + contentSuffix)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readVerified(file, v)
}
