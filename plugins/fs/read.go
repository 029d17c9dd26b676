package fs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/segmentio/asm/base64"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	// maxReadBytes keeps the base64 reply below the maximum string length of a Node.js client.
	maxReadBytes = 256 << 20

	// readChunkBytes fits in the CPU cache. It is a multiple of 3, so a chunk encodes without padding.
	readChunkBytes = 3 << 15

	maxConcurrentLargeReads = 2

	replyPrefix, replySuffix = `{"dataBase64":"`, `"}`
)

// readService limits each connection to maxConcurrentLargeReads large replies, and waits until the client has consumed
// earlier output.
type readService struct {
	plugin *sdk.Plugin
	slots  sync.Map // connection id to semaphore channel
}

func serveReads(p *sdk.Plugin) {
	r := &readService{plugin: p}
	sdk.HandleDeferred(p, protocol.FsReadFile, r.readFile)
	sdk.Watch(p, sdk.ConnectionClosed, func(_ context.Context, client sdk.Client) { r.slots.Delete(client.Connection) })
}

func (r *readService) acquireSlot(call *sdk.Call) (release func()) {
	stored, _ := r.slots.LoadOrStore(protocol.Deref(call.Client).Connection, make(chan struct{}, maxConcurrentLargeReads))
	slots := stored.(chan struct{})
	slots <- struct{}{}
	call.WaitForCapacity()
	return func() { <-slots }
}

func (r *readService) readFile(
	ctx context.Context, call *sdk.Call, params protocol.FsReadFileParams, reply *sdk.Reply[protocol.FsReadFileResponse],
) error {
	recoverFiles(ctx, r.plugin)
	path := filepath.Clean(params.Path)
	file, info, err := fileio.OpenRegular(path)
	if err != nil {
		return toWireError(err)
	}
	defer file.Close()
	if info.Size() > maxReadBytes {
		return newTooLargeError(path)
	}
	if info.Size() > readChunkBytes {
		defer r.acquireSlot(call)()
	}

	size := int(info.Size())
	reply.WriteJSON(len(replyPrefix)+base64.StdEncoding.EncodedLen(size)+len(replySuffix), func(w io.Writer) error {
		return encodeFile(w, file, size)
	})
	return nil
}

// encodeFile writes the JSON reply for file. size is only a hint, since files can grow and those in /proc report 0.
func encodeFile(w io.Writer, file *os.File, size int) error {
	chunk := make([]byte, min(readChunkBytes, (size/3+256)*3))
	encoded := make([]byte, base64.StdEncoding.EncodedLen(len(chunk)))
	_, err := io.WriteString(w, replyPrefix)
	for totalBytes, isEOF := 0, false; err == nil && !isEOF; {
		var readBytes int
		readBytes, err = io.ReadFull(file, chunk)
		isEOF = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if err != nil && !isEOF {
			return toWireError(err)
		}
		totalBytes += readBytes
		if totalBytes > maxReadBytes {
			return newTooLargeError(file.Name())
		}
		base64.StdEncoding.Encode(encoded, chunk[:readBytes])
		_, err = w.Write(encoded[:base64.StdEncoding.EncodedLen(readBytes)])
	}
	if err == nil {
		_, err = io.WriteString(w, replySuffix)
	}
	return err
}

func newTooLargeError(path string) error {
	return protocol.InvalidRequest("fileTooLarge", "file `%s` is too large to read: the limit is %d MiB", path, maxReadBytes>>20)
}

func getMetadata(_ context.Context, _ *sdk.Call, params protocol.FsGetMetadataParams) (protocol.FsGetMetadataResponse, error) {
	path := filepath.Clean(params.Path)
	metadata, err := readMetadata(path, false)
	if err == nil && metadata.IsSymlink {
		metadata, err = readMetadata(path, true)
		metadata.IsSymlink = true
	}
	return metadata, toWireError(err)
}

func newMetadata(mode uint16, size int64, created, modified time.Time) protocol.FsGetMetadataResponse {
	kind := mode & syscall.S_IFMT
	metadata := protocol.FsGetMetadataResponse{
		IsFile: kind == syscall.S_IFREG, IsDirectory: kind == syscall.S_IFDIR, IsSymlink: kind == syscall.S_IFLNK,
		CreatedAtMs: created.UnixMilli(), ModifiedAtMs: modified.UnixMilli(),
	}
	if metadata.IsFile {
		metadata.SizeBytes = &size
	}
	return metadata
}

func readDirectory(
	_ context.Context, _ *sdk.Call, params protocol.FsReadDirectoryParams,
) (response protocol.FsReadDirectoryResponse, err error) {
	path := filepath.Clean(params.Path)
	entries, err := os.ReadDir(path)
	if err != nil {
		return response, toWireError(err)
	}
	response.Entries = make([]protocol.FsReadDirectoryEntry, 0, len(entries))
	for _, entry := range entries {
		kind := entry.Type()
		if kind&fs.ModeSymlink != 0 {
			target, err := os.Stat(filepath.Join(path, entry.Name()))
			if err != nil {
				continue
			}
			kind = target.Mode()
		}
		response.Entries = append(response.Entries, protocol.FsReadDirectoryEntry{
			FileName: entry.Name(), IsDirectory: kind.IsDir(), IsFile: kind.IsRegular(),
		})
	}
	return response, nil
}
