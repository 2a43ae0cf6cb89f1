[(identifier) (type_identifier) (package_identifier)] @name
(comment) @comment
[(interpreted_string_literal) (raw_string_literal) (rune_literal)] @string
[(function_declaration) (method_declaration) (func_literal) (function_type) (method_elem)] @function
[(field_declaration_list) (interface_type)] @class
[(if_statement) (for_statement) (expression_switch_statement) (type_switch_statement)
 (expression_case) (type_case) (default_case) (communication_case)] @scope
; A function's body shares the scope of its parameters.
[(statement_list (block) @scope) (if_statement (block) @scope) (for_statement (block) @scope)]
(function_declaration name: (_) @declaration @outer)
(type_spec name: (_) @declaration)
(type_alias name: (_) @declaration)
(type_parameter_declaration (identifier) @declaration)
(parameter_list (_ (identifier) @declaration)) @after
(source_file (var_declaration (var_spec (identifier) @declaration)))
(var_spec_list (var_spec (identifier) @declaration))
(statement_list (var_declaration (var_spec (identifier) @declaration) @after))
(const_spec (identifier) @declaration)
(short_var_declaration left: (_) @declaration) @after
(range_clause left: (_) @declaration ":=") @after
(receive_statement left: (_) @declaration ":=") @after
(type_switch_statement alias: (_) @declaration value: (_) @after)
(import_declaration) @import
(import_spec name: (_) @declaration)
(package_clause) @word @import
(field_identifier) @member
(qualified_type name: (_) @member)
(field_declaration (field_identifier) @field)
(method_declaration name: (_) @field @outer)
(method_elem name: (_) @field @outer)
(keyed_element key: (literal_element [(identifier) (interpreted_string_literal)]) @key)
(composite_literal type: (map_type) body: (_ (keyed_element key: (literal_element (identifier) @use))))
(_ parameters: (parameter_list) @parameters)
(argument_list) @arguments
(statement_list [(return_statement) (break_statement) (continue_statement) (goto_statement)] @exit)
