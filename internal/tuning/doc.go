// Package tuning adjusts the Go runtime for a tree of several small processes.
package tuning
