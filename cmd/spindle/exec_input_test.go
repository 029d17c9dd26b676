package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"spindle/internal/assert"
	"spindle/sdk/sdktest/scripted"
)

// ttyInput is what the user types on the controlling terminal.
type ttyInput struct {
	typeAhead string   // typed before the command starts
	replies   []string // each is typed after one approval prompt has appeared
}

// replyToPrompts types each reply after a prompt, and returns the terminal's whole output.
func replyToPrompts(controller io.ReadWriter, replies []string) string {
	var output []byte
	buffer := make([]byte, 4096)
	for repliedCount := 0; ; {
		byteCount, err := controller.Read(buffer)
		output = append(output, buffer[:byteCount]...)
		if err == nil && repliedCount < min(len(replies), bytes.Count(output, []byte("[y/N] "))) {
			_, err = io.WriteString(controller, replies[repliedCount])
			repliedCount++
		}
		if err != nil { // reading a closed pty fails with EIO
			return string(output)
		}
	}
}

// runWithTerminal runs a command whose standard streams are pipes, and which has a controlling terminal.
func (u *cliFixture) runWithTerminal(stdin string, input ttyInput, args ...string) (_ result, ttyOutput string) {
	controller, tty, err := pty.Open()
	assert.NoError(u.t, err)
	defer controller.Close()
	var stdout, stderr strings.Builder
	cmd := u.newCommand(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.ExtraFiles = []*os.File{tty}
	cmd.SysProcAttr.Setctty, cmd.SysProcAttr.Ctty = true, 3
	_, err = io.WriteString(controller, input.typeAhead)
	assert.NoError(u.t, err)
	assert.NoError(u.t, cmd.Start())
	output := make(chan string)
	go func() { output <- replyToPrompts(controller, input.replies) }()
	_ = cmd.Wait() // the result has the exit code
	assert.NoError(u.t, tty.Close())
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}, <-output
}

func TestExec_PipedInputIsPromptNotApproval(t *testing.T) {
	t.Parallel()
	for _, hasTerminal := range []bool{false, true} {
		u := newCLIFixture(t)
		model := u.configureModel()
		marker := filepath.Join(t.TempDir(), "marker")
		model.Reply(scripted.RunEscalated("touch " + marker))
		model.Reply(scripted.Say("Two."))
		const stdin, prompt = "\uFEFFyes\r\nno\r\ncaf\xc3\xa9\r\n", "Count the survey answers"
		if hasTerminal {
			actual, _ := u.runWithTerminal(stdin, ttyInput{replies: []string{"n\n"}}, "exec", prompt)
			actual.assertOutput(t, 0, `\[declined\]`)
		} else {
			u.run(stdin, "exec", prompt).assertOutput(t, 0, "no terminal", `\[declined\]`)
		}
		assert.Equal(t, "prompt", model.Requests()[0].Last().Text(), prompt+"\n\n<stdin>\nyes\nno\ncafé\n</stdin>")
		_, err := os.Stat(marker)
		assert.Equal(t, "marker is absent", os.IsNotExist(err), true)
	}
}

func TestExec_TypeAheadIsNotApproval(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	model := u.configureModel()
	dir := t.TempDir()
	model.Reply(scripted.RunEscalated("touch " + filepath.Join(dir, "first")))
	model.Reply(scripted.RunEscalated("touch " + filepath.Join(dir, "approved")))
	model.Reply(scripted.RunEscalated("touch " + filepath.Join(dir, "third")))
	model.Reply(scripted.Say("Done."))
	actual, _ := u.runWithTerminal("", ttyInput{typeAhead: "y\n", replies: []string{"n\n", "y\ny\n", "n\n"}}, "exec", "go")
	actual.assertOutput(t, 0, "Done.")
	created, err := filepath.Glob(filepath.Join(dir, "*"))
	assert.NoError(t, err)
	assert.Equal(t, "created files", created, []string{filepath.Join(dir, "approved")})
}

func TestExec_OversizedInputIsRejected(t *testing.T) {
	t.Parallel()
	newCLIFixture(t).run(strings.Repeat("y\n", maxStdinBytes), "exec", "go").assertOutput(t, 1, "exceeds the limit of 4194308 bytes")
}

func TestExec_PipedAnswerPreservesText(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	const text = "שלום\u200f \u202bعربي\u202c\fpage\r\n\vend"
	u.configureModel().Reply(scripted.Say(text + "\x1b[2J\u009b2J\n"))
	assert.Equal(t, "stdout", u.run("", "exec", "go").stdout, text+"\uFFFD[2J\uFFFD2J\n")
}
