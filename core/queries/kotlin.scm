(identifier) @name
[(line_comment) (block_comment)] @comment
(character_literal) @string
[(string_literal) (multiline_string_literal)] @template
(interpolation) @use
[(function_declaration) (anonymous_function) (lambda_literal) (secondary_constructor)] @function
[(class_declaration) (object_declaration)] @class
[(block) (for_statement) (catch_block) (when_expression)] @scope
[(function_declaration name: (_) @declaration @outer) (class_declaration name: (_) @declaration @outer)
 (object_declaration name: (_) @declaration @outer)]
[(variable_declaration . (identifier) @declaration) (parameter . (identifier) @declaration)
 (class_parameter (identifier) @declaration . ":") (catch_block (identifier) @declaration)]
(block (property_declaration (variable_declaration . (identifier) @declaration)) @after)
[(import) (package_header)] @import @word
(import (qualified_identifier (identifier) @declaration .))
(navigation_expression (_) (identifier) @member)
(value_argument (identifier) @keyword . "=")
[(function_value_parameters) (class_parameters)] @parameters
(value_arguments) @arguments
(block [(return_expression) (throw_expression)] @exit)
