// Package jsonscan splits JSON text into lines and members without decoding it.
package jsonscan
