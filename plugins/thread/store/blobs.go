package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"

	"spindle/sdk/protocol"
)

// A long data URL, such as an image, is stored once, as a blob. A row refers to it by blobMarker, a byte that JSON text
// never contains, followed by the blob's hash.
const (
	blobMarker   = 0x01
	hashLength   = 2 * sha256.Size
	minBlobBytes = 1024
)

// blobUses has one record for each blob that a thread refers to. The record's name is the blob's hash.
var blobUses = Records[struct{}]{"blob"}

// extractBlobs stores the long data URLs in body as blobs of owner, and returns body with references instead of them.
func (tx *Tx) extractBlobs(owner string, body []byte) []byte {
	var packed []byte
	copied := 0
	for position := 0; len(body)-position >= minBlobBytes; {
		offset := bytes.Index(body[position:], []byte(`"data:`))
		if offset < 0 {
			break
		}
		start := position + offset + 1
		position = start + max(0, bytes.IndexByte(body[start:], '"'))
		if position-start >= minBlobBytes {
			packed = append(append(packed, body[copied:start]...), blobMarker)
			packed = append(packed, tx.addBlob(owner, body[start:position])...)
			copied = position
		}
	}
	if packed == nil {
		return body
	}
	return append(packed, body[copied:]...)
}

func (tx *Tx) addBlob(owner string, blob []byte) string {
	sum := sha256.Sum256(blob)
	hash := hex.EncodeToString(sum[:])
	tx.Exec("INSERT INTO blobs (hash, body) VALUES ($1, $2) ON CONFLICT DO NOTHING", hash, blob)
	blobUses.Put(tx, owner, hash, struct{}{})
	return hash
}

// inlineBlobs reverses extractBlobs.
func (tx *Tx) inlineBlobs(body []byte) []byte {
	var complete []byte
	for {
		before, after, found := bytes.Cut(body, []byte{blobMarker})
		if !found && complete == nil {
			return body
		}
		complete = append(complete, before...)
		if !found {
			return complete
		}
		hash := string(after[:min(hashLength, len(after))])
		blob, found := First(tx.QueryColumn[[]byte]("SELECT body FROM blobs WHERE hash = $1", hash))
		if !found {
			tx.Fail(protocol.Internal("storeDamaged", "the thread store has no blob with the hash %s", hash))
			return nil
		}
		complete, body = append(complete, blob...), after[hashLength:]
	}
}

// releaseUnusedBlobs releases the blobs that no row of owner refers to.
func (tx *Tx) releaseUnusedBlobs(owner string) {
	hashes := blobUses.ListNames(tx, owner)
	if len(hashes) == 0 {
		return
	}
	used := tx.findBlobReferences(owner)
	for _, hash := range hashes {
		if !used[hash] {
			tx.releaseBlob(owner, hash)
		}
	}
}

// findBlobReferences returns the set of the blob hashes in the rows of owner.
func (tx *Tx) findBlobReferences(owner string) map[string]bool {
	hashes := map[string]bool{}
	for _, table := range []string{"items", "history"} {
		for _, body := range tx.QueryColumn[[]byte]("SELECT body FROM "+table+" WHERE thread_id = $1", owner) {
			for _, reference := range bytes.Split(body, []byte{blobMarker})[1:] {
				hashes[string(reference[:min(hashLength, len(reference))])] = true
			}
		}
	}
	return hashes
}

// releaseBlob ends owner's use of a blob, and deletes the blob if that was its last use.
func (tx *Tx) releaseBlob(owner, hash string) {
	blobUses.Delete(tx, owner, hash)
	tx.Exec("DELETE FROM blobs WHERE hash = $1 AND NOT EXISTS (SELECT 1 FROM records WHERE name = $1 AND kind = $2)", hash, blobUses.Kind)
}
