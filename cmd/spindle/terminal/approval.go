package terminal

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// HandleRequests prompts the user for each server request, in order, until the connection closes.
// Without a controlling terminal, it declines each request.
func (s *Screen) HandleRequests(c *client.Client) {
	for {
		select {
		case request := <-s.requests:
			if err := s.handleRequest(c, request); err != nil {
				return
			}
		case <-c.Done():
			return
		}
	}
}

func (s *Screen) handleRequest(c *client.Client, request client.Message) error {
	if params, ok := client.AsRequest(request, protocol.ItemCommandExecutionRequestApproval); ok {
		decision := protocol.CommandExecutionApprovalDecisionDecline
		prompt := fmt.Sprintf("Run %s in %s?", protocol.Deref(params.Command), protocol.Deref(params.Cwd))
		isApproved := s.promptForApproval(prompt, params.Reason, params.ItemID)
		if isApproved {
			decision = protocol.CommandExecutionApprovalDecisionAccept
		}
		return client.Answer(
			c,
			request,
			protocol.ItemCommandExecutionRequestApproval,
			protocol.CommandExecutionRequestApprovalResponse{Decision: decision},
		)
	}
	if params, ok := client.AsRequest(request, protocol.ItemFileChangeRequestApproval); ok {
		decision := protocol.FileChangeApprovalDecisionDecline
		isApproved := s.promptForApproval("Apply this patch?", params.Reason, params.ItemID)
		if isApproved {
			decision = protocol.FileChangeApprovalDecisionAccept
		}
		return client.Answer(
			c,
			request,
			protocol.ItemFileChangeRequestApproval,
			protocol.FileChangeRequestApprovalResponse{Decision: decision},
		)
	}
	if params, ok := client.AsRequest(request, protocol.McpServerElicitationRequest); ok {
		response := protocol.McpServerElicitationRequestResponse{Action: protocol.McpServerElicitationActionDecline}
		form, isForm := params.(*protocol.McpServerElicitationRequestParamsForm)
		if isForm && protocol.Text(protocol.Member(form.Meta, "codex_approval_kind")) == "mcp_tool_call" {
			isApproved := s.promptForApproval(form.Message, nil, "")
			if isApproved {
				response.Action = protocol.McpServerElicitationActionAccept
			}
		}
		return client.Answer(c, request, protocol.McpServerElicitationRequest, response)
	}
	return c.Reject(
		request,
		protocol.NewError(protocol.CodeMethodNotFound, protocol.KindNotSupported, "spindle exec cannot answer %s", request.Method),
	)
}

// promptForApproval reads the user's decision from the controlling terminal, never from stdin, where piped data could match "y".
func (s *Screen) promptForApproval(prompt string, reason *string, itemID string) bool {
	if reason != nil {
		prompt = "reason: " + *reason + "\n" + prompt
	}
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err == nil {
		defer tty.Close()
		err = discardInput(tty) // a line typed or pasted earlier must not approve a prompt that the user has not seen
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.printLine("%s Declined: there is no terminal to answer on.", prompt)
		return false
	}
	s.writePrompt(tty, prompt, itemID)

	reply, err := bufio.NewReader(tty).ReadString('\n')
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.endLine()
		return false
	}
	if s.openLineWriter == tty {
		s.openLineWriter = nil // the terminal has echoed the newline
	}
	reply = strings.ToLower(strings.TrimSpace(reply))
	return reply == "y" || reply == "yes"
}

// writePrompt writes the prompt to tty, preceded by the patch of itemID if the status stream is redirected.
func (s *Screen) writePrompt(tty *os.File, prompt, itemID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isStatusTerminal {
		for _, change := range s.patches[itemID] {
			s.write(tty, formatDiff(change)+"\n")
		}
	}
	s.write(tty, prompt+" [y/N] ")
}
