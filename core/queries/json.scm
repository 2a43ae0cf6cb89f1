(comment) @comment
(string) @string
(pair key: (_) @key)
