// Package httpclient has the rules that every outgoing HTTP request shares.
package httpclient
