// Package exec runs one command through an upstream of its own, on a loopback port: a "private front".
//
// This is the one place where Breakwater acts with someone's credentials: those
// of the user who started it. Any process on the machine can reach a loopback
// port, so every request must first show a random token, which exists only in
// memory and in a file that only that user can read.
//
// The front's CA exists only in memory too, and a request without the token gets 401. In the command's kubeconfig
// only the chosen context works.
//
// kubectl ignores Helm's HELM_KUBE variables, so a script gets one front for each program. If only one of those two
// starts, the script runs with a warning.
//
// In a terminal's foreground, SIGINT and SIGQUIT are not passed on, because the terminal sends them to the command
// too. From elsewhere, use SIGTERM. If a signal ends the command, the exit status is 128 plus that signal.
package exec
