(comment) @comment
[(string_scalar) (double_quote_scalar) (single_quote_scalar) (block_scalar)] @string
[(block_mapping_pair key: (_ [(plain_scalar (_) @key) (double_quote_scalar) @key (single_quote_scalar) @key]))
 (flow_pair key: (_ [(plain_scalar (_) @key) (double_quote_scalar) @key (single_quote_scalar) @key]))]
