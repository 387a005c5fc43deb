"""What a fit leaves behind: plain records, prediction from them, the saved format, and the resolver."""
