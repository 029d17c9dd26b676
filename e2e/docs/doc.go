// Package docs tests the manual: it runs each command of README.md and docs/, resolves each link, and checks the
// list of licences.
package docs
