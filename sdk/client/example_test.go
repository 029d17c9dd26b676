package client_test

import (
	"context"
	"fmt"
	"log"
	"os/exec"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// This example starts a server on stdio, runs one turn and prints the agent's reply as it streams.
func Example() {
	ctx := context.Background()
	cmd := exec.Command("spindle", "app-server")
	transport, err := client.Spawn(cmd)
	if err != nil {
		log.Fatal(err)
	}
	turnEnded := make(chan struct{}, 1)
	c := client.New(transport, func(message client.Message) {
		if delta, ok := client.As(message, protocol.ItemAgentMessageDeltaEvent); ok {
			fmt.Print(delta.Delta)
		}
		if _, ok := client.As(message, protocol.TurnCompletedEvent); ok {
			turnEnded <- struct{}{}
		}
	})
	if _, err := c.Initialize(ctx, "example", "1.0"); err != nil {
		log.Fatal(err)
	}

	// This client handles no approval requests; see the example of Answer.
	started, err := client.Call(ctx, c, protocol.ThreadStart, protocol.ThreadStartParams{ApprovalPolicy: protocol.AskForApprovalNever})
	if err != nil {
		log.Fatal(err)
	}
	input := []protocol.UserInput{&protocol.UserInputText{Text: "Summarize README.md."}}
	if _, err := client.Call(ctx, c, protocol.TurnStart, protocol.TurnStartParams{ThreadID: started.Thread.ID, Input: input}); err != nil {
		log.Fatal(err)
	}
	select {
	case <-turnEnded:
	case <-c.Done():
		log.Fatal(c.Err())
	}

	_ = c.Close() // the server exits when its stdin closes
	if err := cmd.Wait(); err != nil {
		log.Fatal(err)
	}
}

// This example lists the threads of a server that was started with `--listen ws://127.0.0.1:4500`.
func ExampleDial() {
	ctx := context.Background()
	transport, err := client.Dial(ctx, "ws://127.0.0.1:4500", "")
	if err != nil {
		log.Fatal(err)
	}
	c := client.New(transport, nil)
	if _, err := c.Initialize(ctx, "example", "1.0"); err != nil {
		log.Fatal(err)
	}
	page, err := client.Call(ctx, c, protocol.ThreadList, protocol.ThreadListParams{})
	if err != nil {
		log.Fatal(err)
	}
	for _, thread := range page.Data {
		fmt.Println(thread.ID, thread.Preview)
	}
	_ = c.Close()
}

func ExampleAs() {
	message := client.Message{
		Method: "item/agentMessage/delta",
		Params: protocol.Raw(`{"threadId":"t","turnId":"u","itemId":"i","delta":"Hello"}`),
	}
	if delta, ok := client.As(message, protocol.ItemAgentMessageDeltaEvent); ok {
		fmt.Println(delta.Delta)
	}
	// Output: Hello
}

// This client declines every command that needs approval.
func ExampleAnswer() {
	transport, err := client.Dial(context.Background(), "ws://127.0.0.1:4500", "")
	if err != nil {
		log.Fatal(err)
	}
	requests := make(chan client.Message, 16)
	c := client.New(transport, func(message client.Message) {
		if message.IsRequest() {
			requests <- message
		}
	})
	// Initialize the client, and start or resume a thread here.

	for message := range requests {
		if _, ok := client.AsRequest(message, protocol.ItemCommandExecutionRequestApproval); ok {
			response := protocol.CommandExecutionRequestApprovalResponse{Decision: protocol.CommandExecutionApprovalDecisionDecline}
			err = client.Answer(c, message, protocol.ItemCommandExecutionRequestApproval, response)
		} else {
			err = c.Reject(message, &protocol.Error{Code: protocol.CodeMethodNotFound, Message: "unsupported request"})
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
