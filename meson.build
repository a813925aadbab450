project(
  'nntrainer-py',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.1',
  default_options: ['buildtype=release', 'c_std=c11', 'warning_level=2'],
)

python = import('python').find_installation(pure: false)
install_subdir(
  'nntrainer_py',
  install_dir: python.get_install_dir(),
  exclude_files: ['backends/native/csrc/meson.build'],
)

if not get_option('native').disabled() and add_languages('c', native: false, required: get_option('native'))
  subdir('nntrainer_py/backends/native/csrc')
endif
