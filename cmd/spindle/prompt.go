package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"spindle/internal/fileio"
)

const (
	// maxStdinBytes is the largest encoded size of the 1,048,576 characters that a turn accepts.
	maxStdinBytes = 4<<20 + 4

	// stdinNoticeDelay is the time after which a pipe that is still open is reported on stderr.
	stdinNoticeDelay = 3 * time.Second
)

// readPrompt returns argument followed by any piped input. If argument is "-", stdin is the whole prompt.
func readPrompt(argument string) (string, error) {
	isTerminal := term.IsTerminal(int(os.Stdin.Fd()))
	if isTerminal && argument != "-" {
		return argument, nil
	}
	if !isTerminal {
		noticeTimer := time.AfterFunc(stdinNoticeDelay, func() {
			fmt.Fprintln(os.Stderr, "Waiting for the end of stdin. If there is no input, redirect stdin from /dev/null.")
		})
		defer noticeTimer.Stop()
	}
	input, err := readText(os.Stdin)
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read stdin: %w", err)
	case argument == "-":
		return input, nil
	case strings.TrimSpace(input) == "":
		return argument, nil
	}
	return argument + "\n\n<stdin>\n" + strings.TrimSuffix(input, "\n") + "\n</stdin>", nil
}

func readText(reader io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(reader, maxStdinBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxStdinBytes {
		return "", fmt.Errorf("the input exceeds the limit of %d bytes", maxStdinBytes)
	}
	data, err = fileio.DecodeText(data)
	if err != nil {
		return "", err
	}
	return strings.ToValidUTF8(string(data), string(utf8.RuneError)), nil
}
