package client

import "spindle/sdk/protocol"

// As returns the params of message if it is a well-formed instance of notification.
func As[P any](message Message, notification protocol.Notification[P]) (params P, ok bool) {
	ok = message.Method == notification.Name && protocol.Unmarshal(message.Params, &params) == nil
	return params, ok
}

// AsRequest returns the params of message if it is a well-formed instance of request.
func AsRequest[P, R any](message Message, request protocol.ServerRequest[P, R]) (P, bool) {
	return As(message, protocol.Notification[P]{Name: request.Name})
}

type response struct {
	ID     protocol.Raw    `json:"id"`
	Result any             `json:"result,omitzero"`
	Error  *protocol.Error `json:"error,omitzero"`
}

// Answer sends the result of the server request in message.
func Answer[P, R any](c *Client, message Message, _ protocol.ServerRequest[P, R], result R) error {
	return c.sendResponse(response{ID: message.ID, Result: result})
}

// Reject sends an error response to the server request in message.
func (c *Client) Reject(message Message, failure *protocol.Error) error {
	return c.sendResponse(response{ID: message.ID, Error: failure})
}

func (c *Client) sendResponse(r response) error {
	line, err := protocol.Marshal(r)
	if err != nil {
		return err
	}
	return c.Send(line)
}
