// Package version holds Spindle's own version.
package version

// Number is replaced at link time in a release build.
var Number = "0.1.0"
