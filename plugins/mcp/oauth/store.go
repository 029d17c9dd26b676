// Package oauth logs the user in to MCP servers and refreshes their tokens.
package oauth

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"sync"

	"spindle/internal/fileio"
	"spindle/sdk/protocol"
)

// Store is $CODEX_HOME/.credentials.json, which Codex also reads and writes.
// It is read for each request, so that a login or refresh by another process takes effect immediately.
type Store struct {
	home, path string

	// journal makes a write atomic where it must overwrite in place, as for a file with several hard links.
	journal *fileio.Journal

	// challenges holds the headers of each server's last 401 or 403 response, which may name scopes for the next login.
	challenges sync.Map // key to http.Header
}

// NewStore returns the store of a home.
func NewStore(home string) *Store {
	return &Store{home: home, path: filepath.Join(home, ".credentials.json"), journal: fileio.NewJournal(home)}
}

// entry is one server's tokens.
type entry struct {
	ServerName   string   `json:"server_name"`
	ServerURL    string   `json:"server_url"`
	Issuer       string   `json:"issuer,omitzero"`
	ClientID     string   `json:"client_id"`
	AccessToken  string   `json:"access_token"`
	ExpiresAtMs  int64    `json:"expires_at,omitzero"`
	RefreshToken string   `json:"refresh_token,omitzero"`
	Scopes       []string `json:"scopes"`

	// Codex does not write these members, so a refresh must also work without them.
	TokenURL     string `json:"token_url,omitzero"`
	ClientSecret string `json:"client_secret,omitzero"`
	Resource     string `json:"resource,omitzero"`

	Unknown protocol.Raw `json:",embed"`
}

// Credentials is one server's entry in a store. As an [http.RoundTripper] it adds the access token to requests.
type Credentials struct {
	store          *Store
	name, url, key string
}

var _ http.RoundTripper = Credentials{}

// GetCredentials returns a server's credentials, which are keyed by both its name and its URL.
func (s *Store) GetCredentials(name, url string) Credentials {
	quoted, _ := protocol.Marshal(url) // any string can be encoded
	digest := sha256.Sum256(fmt.Appendf(nil, `{"type":"http","url":%s,"headers":{}}`, []byte(quoted)))
	return Credentials{store: s, name: name, url: url, key: fmt.Sprintf("%s|%x", name, digest[:8])}
}

// IsStored reports whether the user has logged in.
func (c Credentials) IsStored() bool {
	stored, _ := c.read() // an invalid file is reported when a token is needed
	return stored != nil
}

func (s *Store) read() (map[string]protocol.Raw, error) {
	// Roll back a write of a host that was killed. A failure for an unrelated file must not block the credentials.
	_ = s.journal.Recover(context.Background())
	entries := map[string]protocol.Raw{}
	data, err := fileio.ReadText(s.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.TrimSpace(data)) == 0 {
		return entries, nil
	}
	if err != nil {
		return nil, err
	}
	decodeErr := protocol.Unmarshal(data, &entries)
	if decodeErr != nil || entries == nil { // the error could quote a token
		return nil, fmt.Errorf("%s is not a JSON object: fix or remove it", s.path)
	}
	return entries, nil
}

// read returns nil if there is no entry.
func (c Credentials) read() (stored *entry, err error) {
	entries, err := c.store.read()
	raw := entries[c.key]
	if raw == nil {
		return nil, err
	}
	if err := protocol.Unmarshal(raw, &stored); err != nil {
		return nil, fmt.Errorf("%s has a malformed entry for %s: fix or remove it", c.store.path, c.name)
	}
	return stored, err
}

// write replaces this server's entry and preserves the others. The caller holds the store's lock.
func (c Credentials) write(stored *entry) error {
	entries, err := c.store.read()
	if err != nil {
		return err
	}
	entries[c.key], err = protocol.Marshal(stored)
	if err != nil {
		return err
	}
	data, err := protocol.Marshal(entries)
	if err != nil {
		return err
	}
	return c.store.journal.WriteFrom(c.store.path, bytes.NewReader(data), 0o600)
}

// runLocked runs work while it holds the lock that excludes other goroutines and Spindle processes.
func (s *Store) runLocked(ctx context.Context, work func() error) error {
	unlock, err := fileio.LockHome(ctx, s.home, "credentials")
	if err != nil {
		return err
	}
	defer unlock()
	return work()
}
