package auth

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"spindle/internal/fileio"
	"spindle/sdk/protocol"
)

const maxFileBytes = 1 << 20

// File is a home's auth.json.
type File struct {
	Path string

	// journal makes a write atomic where it must overwrite in place, as for a file with several hard links.
	journal *fileio.Journal
}

// NewFile returns the auth.json of home, which must be absolute. It does no I/O.
func NewFile(home string) File {
	return File{Path: filepath.Join(home, "auth.json"), journal: fileio.NewJournal(home)}
}

// recoverWrites rolls back a write of a host that was killed.
func (f File) recoverWrites() {
	_ = f.journal.Recover(context.Background()) // a failure for an unrelated file must not block the credentials
}

// Read returns nil if the file is missing or holds no credential.
func (f File) Read() (*Credentials, error) {
	f.recoverWrites()
	data, err := fileio.ReadRegular(f.Path, maxFileBytes)
	if err == nil {
		data, err = fileio.DecodeText(data)
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.TrimSpace(data)) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	credentials := &Credentials{}
	if err := protocol.Unmarshal(data, credentials); err != nil { // the decoder's error could quote a secret
		return nil, fmt.Errorf("%s is not a valid credentials file; sign in again to replace it", f.Path)
	}
	switch {
	case credentials.Mode != "":
	case protocol.Deref(credentials.APIKey) != "":
		credentials.Mode = protocol.AuthModeApikey
	default:
		credentials.Mode = protocol.AuthModeChatgpt
	}
	if credentials.Secret() == "" {
		return nil, nil
	}
	return credentials, nil
}

// Write replaces the file atomically, with mode 0600. If credentials is nil, it removes the file.
func (f File) Write(credentials *Credentials) error {
	f.recoverWrites()
	if credentials == nil {
		err := os.Remove(f.Path)
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	data, err := protocol.Marshal(credentials)
	if err == nil {
		err = data.Indent(jsontext.WithIndent("  "))
	}
	if err != nil {
		return err
	}
	return f.journal.WriteFrom(f.Path, bytes.NewReader(append(data, '\n')), 0o600)
}
