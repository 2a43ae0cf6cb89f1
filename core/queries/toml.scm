(comment) @comment
(string) @string
(pair . (_) @key)
